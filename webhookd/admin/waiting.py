"""`webhookd wait`: is the rollout over, and are this version's policies in force?"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from webhookd.admin.doctor.diagnosis import NO_DEPLOYMENT, disagreement
from webhookd.admin.locating import find_installation
from webhookd.admin.survey import Survey, survey_objects, why_unready
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.probe import ProbeFailed, probe
from webhookd.installation.annotations import FINGERPRINT
from webhookd.installation.names import Installation
from webhookd.kube.objects import Object, annotations_of

# A failure of the previous version takes a moment to clear. A failure that lasts this long is the new version's.
_HOPELESS_AFTER_SECONDS = 10


class Pending(NamedTuple):
    reason: str
    hopeless: bool = False
    rolled_out: bool = False  # every Pod is of the new version


def pending(survey: Survey, *, allow_paused: bool) -> Pending | None:
    if not survey.installed:
        return Pending(f"there is no installation named {survey.installation.name}")
    for replica in survey.replicas:
        if replica.crash:
            return Pending(f"the Pod {replica.name} does not start: {replica.crash}", hopeless=True)
        if replica.not_started:
            return Pending(f"the Pod {replica.name} does not start: {replica.not_started}")
    if rollout := next(filter(None, map(_rollout, survey.deployments)), None):
        return Pending(rollout)
    if stopping := [replica.name for replica in survey.replicas if replica.stopping]:
        return Pending(f"old Pods are draining: {', '.join(stopping)}")
    if survey.state == "disabled" or (survey.state == "paused" and allow_paused):
        return None
    if survey.configuration_problems:
        return Pending(survey.message)
    if survey.state == "paused":
        return Pending("it is paused; run `webhookd resume`", hopeless=True)
    # With the old Pods gone, whoever holds the Lease is of this version, and says there what its policies are.
    names = [replica.name for replica in survey.replicas]
    if not survey.leader or (survey.deployments and survey.leader.rpartition("_")[0] not in names):
        in_cluster = survey.deployments or survey.installation.url
        return Pending("no replica leads yet" if in_cluster else f"no replica leads yet, and {NO_DEPLOYMENT}")
    wanted = annotations_of(survey.lease).get(FINGERPRINT)
    if survey.state != "enforcing" or any(
        annotations_of(configuration).get(FINGERPRINT) != wanted for configuration in survey.configurations.values()
    ):
        return Pending(
            f"the policies {wanted} are not in force: {survey.message}", survey.state == "invalid", rolled_out=True
        )
    return None


def _rollout(deployment: Object) -> str | None:
    name, wanted, status = deployment["metadata"]["name"], deployment["spec"]["replicas"], deployment["status"]
    counts = [status.get(key, 0) for key in ("updatedReplicas", "availableReplicas", "replicas")]
    if status.get("observedGeneration", 0) >= deployment["metadata"]["generation"] and counts == [wanted] * 3:
        return None if wanted else f"the Deployment {name} is scaled to zero"
    return f"{name} is rolling out: {counts[0]} of {wanted} updated, {counts[1]} available, {counts[2]} in all"


async def _ask_replicas(client: Client, survey: Survey, fingerprints: dict[str, str]) -> None:
    """Note which policies the replicas that answer hold. Raises ProbeFailed.

    An upgrade that keeps the policies writes no entry, so no leader has tried its port or certificate either.
    """
    try:
        for _ in range(3):
            for reply in await probe(client, survey.installation):
                fingerprints[reply.identity.rpartition("_")[0]] = reply.fingerprint
    except ProbeFailed as failure:
        if not failure.not_allowed:  # a user who may only read goes by the annotations
            raise


async def _pending_now(
    client: Client, survey: Survey, fingerprints: dict[str, str], *, allow_paused: bool
) -> Pending | None:
    now = pending(survey, allow_paused=allow_paused)
    looks_done = now is None and survey.state == "enforcing"
    waits_for_entries = now is not None and now.rolled_out and not now.hopeless
    if now and not (now.hopeless or now.rolled_out) and (why := await why_unready(client, survey)):
        return Pending(f"{now.reason}; a replica is not ready: {why}")
    if not (looks_done or waits_for_entries):
        return now
    try:
        await _ask_replicas(client, survey, fingerprints)
    except ProbeFailed as failure:
        return now or Pending(str(failure))
    fingerprints[str(survey.leader).rpartition("_")[0]] = annotations_of(survey.lease).get(FINGERPRINT, "")
    current = {replica.name: fingerprints[replica.name] for replica in survey.replicas if replica.name in fingerprints}
    return Pending("; ".join(found[:2]), hopeless=True) if (found := disagreement(current)) else now


async def find_patiently(
    client: Client, name: str | None, namespace: str | None, ends: float, say: Callable[[str], None]
) -> Installation:
    """An API server that is slow for a moment must not fail a Helm upgrade. Raises ApiError at the time `ends`."""
    last = None
    while True:
        try:
            return await find_installation(client, name, namespace)
        except ApiError as error:
            if 0 < error.status < 500 or monotonic() > ends:
                raise
            if str(error) != last:
                say(f"waiting: {(last := str(error))}")
        await asyncio.sleep(0.5)


async def wait_until_enforcing(
    client: Client, installation: Installation, timeout: float, say: Callable[[str], None], *, allow_paused: bool
) -> bool:
    ends = monotonic() + timeout
    last, hopeful_at = None, monotonic()
    fingerprints: dict[str, str] = {}
    while True:
        try:
            survey = await survey_objects(client, installation)
            now = await _pending_now(client, survey, fingerprints, allow_paused=allow_paused)
        except ApiError as error:
            now = Pending(str(error))
        if now is None:
            say(f"{installation.name} is {survey.state}")
            if survey.report.idle:
                say(f"warning: {survey.report.idle}")
            return True
        if now.reason != last:
            say(f"waiting: {now.reason}")
        last, hopeful_at = now.reason, hopeful_at if now.hopeless else monotonic()
        if monotonic() > min(ends, hopeful_at + _HOPELESS_AFTER_SECONDS):
            say(f"failed: {now.reason}\n`webhookd doctor` can say more.")
            return False
        await asyncio.sleep(0.5)
