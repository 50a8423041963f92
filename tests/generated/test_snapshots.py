"""A review keeps the snapshot that it began with, and a snapshot's fingerprint covers what it does."""

import asyncio
import json
import re
from collections import Counter

from tests.support.api import pod
from tests.support.reviews import deployment, review
from webhookd import library, mutate, validate
from webhookd.admission.review import decode_review
from webhookd.engine.engine import Engine
from webhookd.engine.snapshot import Current
from webhookd.installation.names import Installation
from webhookd.loading.sources import load
from webhookd.registration.registering import Placement
from webhookd.worker.runner import Runner


def marked_with(colour):
    """A preview of a workload goes back to the snapshot for the mutator, after it has waited."""

    async def paint(request):
        await asyncio.sleep(0)
        request.object["metadata"]["labels"] = {"colour": colour}

    async def tell(request):
        await asyncio.sleep(0)
        return f"{colour} saw {request.labels['colour']}"

    labelled = library.required_labels(keys=[colour], workloads="enforce")
    return load([mutate("pods")(paint), validate("pods", workloads="enforce")(tell), labelled])


def test_each_verdict_is_wholly_that_of_one_snapshot():
    sets, seen = [marked_with("red"), marked_with("blue")], Counter()
    engine = Engine(Current(sets[0], Placement(Installation())), Runner())
    body = json.dumps(review(deployment(pod()), resource="deployments")).encode()

    async def ask_until(swapping):
        while not swapping.done():
            began_with = engine.current.snapshot
            verdict = await engine.answer(began_with.router.route("/validate"), decode_review(body))
            colours = re.findall(
                "red|blue", json.loads(verdict.encode())["response"]["status"]["message"].replace("required", "")
            )
            assert colours == [("red", "blue")[began_with.revision % 2]] * 4
            seen[colours[0], began_with is engine.current.snapshot] += 1

    async def swap():
        for count in range(1, 301):
            await engine.current.replace(sets[count % 2], engine.current.snapshot.revision + 1)

    async def run():
        swapping = asyncio.create_task(swap())
        await asyncio.gather(swapping, *(ask_until(swapping) for _ in range(4)))

    asyncio.run(run())
    assert (engine.current.snapshot.revision, seen["red", False] > 30, seen["blue", False] > 30) == (300, True, True)


def test_the_fingerprint_covers_a_built_in_s_arguments_and_not_their_order():
    def fingerprint(*keys, **patterns):
        return load([library.required_labels(keys=list(keys), patterns=patterns, gate=False)]).fingerprint

    assert fingerprint("a", "b") == fingerprint("b", "a") != fingerprint("a", "c")
    assert fingerprint(a=re.compile("x")) == fingerprint(a=re.compile("x")) != fingerprint(a=re.compile("y"))
