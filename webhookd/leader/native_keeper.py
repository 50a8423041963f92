"""Writing our MutatingAdmissionPolicy and its bindings, and proving that the API server applies them."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from time import monotonic

from webhookd.background import Backoff, running, wait_for_event
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import MERGE_PATCH, Client
from webhookd.cluster.references import Ref, configurations_of, lease_of
from webhookd.cluster.watch import watch_object
from webhookd.installation.names import CONFIGURATION_KINDS
from webhookd.kube.builtin_resources import BY_KIND, EXEMPT_GROUP
from webhookd.kube.objects import Object, labels_of
from webhookd.logs import Problems, log
from webhookd.registration.native_objects import POLICY, PROBE, native_specs
from webhookd.registration.native_plan import NativePlan
from webhookd.registration.registering import Placement

_VERSIONS = ("v1", "v1beta1", "v1alpha1")
# An API server reloads its policies once a second. Several may share one address, so one answer is not enough.
_PROOF_SECONDS, _PROOFS_IN_A_ROW = 8, 3
_AT_REST_SECONDS = 30
# The API server compiles every expression inside the write, which takes a busy one over 15 s.
_WRITE_SECONDS = 30
_NOT_SERVED = "this cluster does not serve MutatingAdmissionPolicy; it is on by default from Kubernetes 1.36"
_NOT_APPLIED = "the API server does not apply it; turn on its feature gate MutatingAdmissionPolicy"


class NativeKeeper:
    """It works in a task of its own, since a proof takes seconds and must not hold up a bundle."""

    def __init__(self, client: Client, placement: Placement, changed: Callable[[], None]) -> None:
        self._client = client
        self._placement = placement
        self._changed = changed
        self._plan = NativePlan()
        self._found: dict[str, str] = {}  # the obstacle to the plan with that digest, or "" once it is proved
        self._stored: dict[tuple[Ref, str], Object] = {}  # each spec as the API server took it, by the plan's digest
        self._wake = asyncio.Event()
        self._problems = Problems()

    def obstacle_to(self, plan: NativePlan) -> str | None:
        """Start keeping this plan. Return why it does not work, "" once it is proved, or None until that is known."""
        if plan.digest != self._plan.digest:
            self._plan, self._found = plan, {}
            self._wake.set()
        return self._found.get(plan.digest) if plan.steps else ""

    async def run(self) -> None:
        backoff, is_watching = Backoff(0.2, _AT_REST_SECONDS), False
        async with AsyncExitStack() as stack:
            while True:
                self._wake.clear()
                plan, pause = self._plan, float(_AT_REST_SECONDS)
                obstacle: str | None
                try:
                    specs = await self._specs_of(plan) if plan.steps else {}
                    obstacle = await self._keep(plan, specs) if specs else _NOT_SERVED
                except ApiError as error:
                    words = f"{error.causes[0].field}: {error.causes[0].words}" if error.causes else str(error)[:500]
                    obstacle = f"it cannot be written: {words}" if error.status in (400, 403, 422) else None
                    pause = backoff.delay()
                    if obstacle is None:  # a rollout waits for the answer, so ask again soon
                        pause = min(pause, 2)
                        self._problems.report("native mutation", f"native mutation is not proved yet: {words}")
                else:
                    backoff.reset()
                    self._problems.clear("native mutation")
                    if specs and not is_watching:
                        watches = (partial(watch_object, self._client, ref, self._notice, Problems()) for ref in specs)
                        await stack.enter_async_context(running(*watches))
                        is_watching = True
                if (
                    plan.steps
                    and plan.digest == self._plan.digest
                    and obstacle is not None
                    and self._found.get(plan.digest) != obstacle
                ):
                    self._found = {plan.digest: obstacle}
                    (log.warning if obstacle else log.info)("native mutation: %s", obstacle or "proved")
                    self._changed()
                await wait_for_event(self._wake, pause)

    def _notice(self, _: object) -> None:
        self._wake.set()

    async def _specs_of(self, plan: NativePlan) -> dict[Ref, Object]:
        """Return none if no version of the API is served."""
        for version in _VERSIONS:
            listed = (await self._client.get(Ref(EXEMPT_GROUP, version, "")) or {}).get("resources") or ()
            if any(resource["kind"] == POLICY for resource in listed):
                specs = native_specs(plan, self._placement.installation, self._placement.excluded_namespaces)
                return {
                    Ref(EXEMPT_GROUP, version, BY_KIND[EXEMPT_GROUP, kind].plural, name): spec
                    for (kind, name), spec in specs.items()
                }
        return {}

    async def _keep(self, plan: NativePlan, specs: dict[Ref, Object]) -> str:
        configuration = await self._client.request("GET", configurations_of(self._placement.installation)["mutate"])
        owner = {key: configuration["metadata"][key] for key in ("name", "uid")}
        owner |= {"apiVersion": f"{EXEMPT_GROUP}/v1", "kind": CONFIGURATION_KINDS["mutate"]}
        started = monotonic()
        for ref, spec in specs.items():
            live = await self._client.get(ref)
            is_current = live and live["spec"] in (spec, self._stored.get((ref, plan.digest)))
            if not (live and is_current and live["metadata"].get("ownerReferences") == [owner]):
                self._stored[ref, plan.digest] = (await self._write(ref, live, spec, owner))["spec"]
        # Before it applies the policy, the API server compiles again what it compiled inside the write.
        ends, streak = monotonic() + _PROOF_SECONDS + 3 * (monotonic() - started), 0
        while streak < _PROOFS_IN_A_ROW:
            if monotonic() > ends or self._plan.digest != plan.digest:
                return _NOT_APPLIED
            streak = streak + 1 if await self._probe() == plan.digest else 0
            await asyncio.sleep(0 if streak else 0.1)
        return ""

    async def _write(self, ref: Ref, live: Object | None, spec: Object, owner: Object) -> Object:
        if live is None:
            kind = next(one.kind for one in BY_KIND.values() if one.plural == ref.plural)
            new = {"kind": kind, "metadata": {"ownerReferences": [owner]}, "spec": spec}
            return await self._client.create(ref, new, _WRITE_SECONDS)
        # A merge patch must name each key that somebody has added, to take it away.
        patch = {"metadata": {"ownerReferences": [owner]}, "spec": _replacing(live["spec"], spec)}
        return await self._client.patch(ref, live, patch, timeout=_WRITE_SECONDS)

    async def _probe(self) -> str:
        options = {"body": {"metadata": {"labels": {PROBE: "asked"}}}, "query": {"dryRun": "All"}}
        lease = lease_of(self._placement.installation)
        return labels_of(await self._client.request("PATCH", lease, content_type=MERGE_PATCH, **options))[PROBE]


def _replacing(live: Object, wanted: Object) -> Object:
    nested = {
        key: _replacing(live[key], one)
        for key, one in wanted.items()
        if isinstance(live.get(key), dict) and isinstance(one, dict)
    }
    return dict.fromkeys(live) | wanted | nested
