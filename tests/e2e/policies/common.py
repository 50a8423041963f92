import asyncio
import time

from webhookd import mutate, validate


def forbidding(marker, name, *resources, **options):
    @validate(*resources, name=name, **options)
    async def policy(request):
        time.time()  # so that it gets no gate, which would hide a broken drain; 0.1.0 knows no `gate=False`
        if request.labels.get("slow"):
            await asyncio.sleep(0.2)  # holds the connection, so that a burst needs new ones
        if request.labels.get("forbid") == marker:
            yield f"{marker} is forbidden"

    return policy


secrets = forbidding("secrets", "secrets", "secrets")
everything = forbidding("everything", "everything", "*", "clusterroles", "clusterrolebindings", "priorityclasses")


@mutate("pods")
def stamp(request):
    request.object["metadata"].setdefault("labels", {})["stamped"] = "true"


@validate("pods")
def stamped(request):
    if "stamped" not in request.labels:
        yield "the mutator did not run"
