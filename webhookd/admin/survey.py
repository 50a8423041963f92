"""Reading an installation's objects and its replicas' status. The reads run together, so hangs do not add up."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.lease import holder_of
from webhookd.cluster.references import configurations_of, lease_of, ref, secret_of
from webhookd.errors import Problem
from webhookd.installation.annotations import (
    MESSAGE,
    REPORT,
    STATE,
    configuration_problem,
    state_of,
)
from webhookd.installation.names import CONTAINER_NAME, INSTALLATION_LABEL, Installation, owner_of
from webhookd.installation.policy_pauses import PolicyPause, policy_pauses
from webhookd.installation.status import (
    ClustersStatus,
    Failing,
    LeaderReport,
    ReplicaNeeds,
    ReplicaStatus,
    recorded_needs,
)
from webhookd.kube.objects import Object, annotations_of
from webhookd.pki.keyring import Keyring, read_keyring
from webhookd.timestamps import parse_time

T = TypeVar("T")
_ASK_SECONDS = 3
REVIEW_PORT, PROBE_PORT = "https", "http"  # the names of the chart's container ports


def _our_container(containers: Sequence[Object] | None) -> Object:
    """By name, since a mesh puts its own container first."""
    return next((container for container in containers or () if container["name"] == CONTAINER_NAME), {})


def port_named(pod_spec: Object, name: str) -> int | None:
    ports = _our_container(pod_spec["containers"]).get("ports") or ()
    return next((port["containerPort"] for port in ports if port.get("name") == name), None)


@dataclass
class ReplicaView:
    name: str
    pod: Object | None = None
    status: ReplicaStatus | None = None
    error: str | None = None  # why there is no status

    @property
    def stopping(self) -> bool:
        return bool(self.pod and self.pod["metadata"].get("deletionTimestamp"))

    @property
    def node(self) -> str:
        return str(self.pod["spec"].get("nodeName", "")) if self.pod else ""

    @property
    def answers_reviews(self) -> bool:
        if self.pod:
            return port_named(self.pod["spec"], REVIEW_PORT) is not None
        return not self.status or self.status.role != "leader"

    @property
    def container(self) -> Object:
        return _our_container((self.pod or {}).get("status", {}).get("containerStatuses"))

    @property
    def ready(self) -> bool:
        return bool(self.container.get("ready") if self.pod else self.status and self.status.ready)

    @property
    def running(self) -> bool:
        return not self.pod or "running" in self.container.get("state", {})

    @property
    def crash(self) -> str | None:
        """Why its container keeps exiting, from its termination message."""
        ended = self.container.get("state", {}).get("terminated") or self.container.get("lastState", {}).get(
            "terminated"
        )
        if not ended or self.ready or self.stopping or not ended["exitCode"]:
            return None
        last_words = (ended.get("message") or "").strip().rpartition("\n")[2].removeprefix("error: ")
        return (
            last_words
            if ended["exitCode"] in (1, 2) and last_words
            else f"{ended.get('reason')}, exit code {ended['exitCode']}"
        )

    @property
    def not_started(self) -> str | None:
        """Why it has no container: no node will take it, or its image cannot be pulled."""
        waiting = self.container.get("state", {}).get("waiting", {})
        conditions = (self.pod or {}).get("status", {}).get("conditions", ())
        unscheduled = [condition for condition in conditions if condition.get("reason") == "Unschedulable"]
        cause = next(iter(unscheduled), waiting)
        return f"{cause['reason']}: {cause['message']}" if cause.get("message") and not self.crash else None


@dataclass
class Survey:
    installation: Installation
    now: float
    configurations: dict[str, Object | None]
    lease: Object | None
    deployments: list[Object]
    replicas: list[ReplicaView]
    keyring: Keyring | None = None  # None if it was not read
    secret_is_immutable: bool = False
    zones: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    @property
    def webhooks_enabled(self) -> bool:
        specs = [deployment["spec"]["template"]["spec"] for deployment in self.deployments]
        return not specs or any(port_named(spec, REVIEW_PORT) for spec in specs)

    @property
    def installed(self) -> bool:
        return bool(self.deployments or any(self.configurations.values()))

    @property
    def state(self) -> str:
        if not self.webhooks_enabled:
            return "disabled"
        state = state_of(self.configurations.values(), self.now)
        if state == "enforcing" and self.configuration_problems:
            return "waiting"
        return "invalid" if self.report.invalid and state != "paused" else state

    @property
    def report(self) -> LeaderReport:
        with suppress(msgspec.DecodeError):
            report = msgspec.json.decode(annotations_of(self.lease).get(REPORT, ""), type=LeaderReport)
            if report.identity == self.leader:
                return report
        return LeaderReport()

    @property
    def configuration_problems(self) -> list[Problem]:
        targets = configurations_of(self.installation) if self.webhooks_enabled else {}
        problems = (configuration_problem(str(target), self.configurations[verb]) for verb, target in targets.items())
        return list(filter(None, problems))

    @property
    def message(self) -> str:
        """Why the installation is in its state."""
        if self.state == "paused":
            return self.annotation(MESSAGE)
        idle = str(self.report.idle or "") if self.state in ("enforcing", "disabled") else ""
        written = self.annotation(MESSAGE) or (
            "no leader has written the entries yet" if self.state == "waiting" else ""
        )
        return next(map(str, self.configuration_problems), self.report.problem or idle or written)

    @property
    def paused_policies(self) -> dict[str, PolicyPause]:
        return policy_pauses(self.configurations["validate"], self.now)

    @property
    def needs(self) -> ReplicaNeeds:
        return ReplicaNeeds() if self.state == "paused" else recorded_needs(self._annotations)

    def failing(self, of: Callable[[ReplicaStatus], list[Failing]]) -> list[Failing]:
        """Added up over the replicas, the worst first."""
        found: dict[str, Failing] = {}
        every = (one for replica in self.replicas if replica.status for one in of(replica.status))
        for one in sorted(every, key=lambda one: one.latest):
            if one.is_recent(self.now) and owner_of(one.name) not in self.paused_policies:
                old = found.get(one.name, Failing(since=one.since))
                counts = old.failures + one.failures, old.calls + one.calls
                found[one.name] = Failing(one.name, one.cause, *counts, min(old.since, one.since), one.latest)
        return sorted(found.values(), key=lambda one: -one.failures)

    def annotation(self, key: str) -> str:
        return self._annotations.get(key, "")

    @property
    def _annotations(self) -> Mapping[str, str]:
        """Those of the configuration that is in the worst state."""
        both = [annotations_of(configuration) for configuration in self.configurations.values()]
        return next((annotations for annotations in both if annotations.get(STATE) == self.state), both[-1])

    @property
    def leader(self) -> str | None:
        """For display: it compares the holder's clock with the API server's, which the election never does."""
        spec = (self.lease or {}).get("spec", {})
        if not holder_of(self.lease) or "renewTime" not in spec:
            return None
        return (
            holder_of(self.lease)
            if self.now < parse_time(spec["renewTime"]) + 2 * spec["leaseDurationSeconds"]
            else None
        )


async def or_default(read: Awaitable[T], default: T, unread: list[str]) -> T:
    """A person's RBAC may not cover everything. What is forbidden is noted and left out."""
    try:
        return await read
    except ApiError as error:
        if error.status != 403:
            raise
        unread.append(str(error))
        return default


async def survey_objects(client: Client, installation: Installation) -> Survey:
    """Read only what the chart's own ServiceAccount may read."""
    ours = {"labelSelector": f"{INSTALLATION_LABEL}={installation.name}"}
    configurations = configurations_of(installation)
    unread: list[str] = []
    mutating, validating, lease, deployments, pods = await asyncio.gather(
        client.get(configurations["mutate"]),
        client.get(configurations["validate"]),
        or_default(client.get(lease_of(installation)), None, unread),
        or_default(client.list_all(ref("Deployment", namespace=installation.namespace), ours), [], unread),
        or_default(client.list_all(ref("Pod", namespace=installation.namespace), ours), [], unread),
    )
    replicas = [
        ReplicaView(pod["metadata"]["name"], pod)
        for pod in pods
        if pod["status"]["phase"] not in ("Succeeded", "Failed")
    ]
    return Survey(
        installation,
        client.now(),
        {"mutate": mutating, "validate": validating},
        lease,
        deployments,
        replicas,
        unread=unread,
    )


async def survey_all(client: Client, installation: Installation, replica_urls: Sequence[str]) -> Survey:
    survey = await survey_objects(client, installation)
    survey.replicas += map(ReplicaView, replica_urls)

    async def read_secret() -> None:
        secret = await client.get(secret_of(installation)) or {}
        survey.keyring, survey.secret_is_immutable = read_keyring(secret), bool(secret.get("immutable"))

    async def read_zone(node: str) -> None:
        labels: dict[str, Any] = (await client.get(ref("Node", node)) or {}).get("metadata", {}).get("labels", {})
        survey.zones[node] = labels.get("topology.kubernetes.io/zone", "")

    reads = [read_secret(), *map(read_zone, {replica.node for replica in survey.replicas} - {""})]
    await asyncio.gather(
        *(or_default(read, None, survey.unread) for read in reads),
        *(_ask(client, replica, installation.url) for replica in survey.replicas if replica.running),
    )
    return survey


async def why_unready(client: Client, survey: Survey) -> str:
    """Ask one replica that runs but is not ready. The wait hook may not use the proxy, but can reach the Pod."""
    for replica in survey.replicas:
        if (pod := replica.pod) and replica.running and not (replica.ready or replica.stopping):
            await _ask(client, asked := ReplicaView(replica.name, pod), None)
            if not asked.status and os.environ.get("KUBERNETES_SERVICE_HOST") and (host := pod["status"].get("podIP")):
                address = URL.build(scheme="http", host=host, port=port_named(pod["spec"], PROBE_PORT))
                await _ask(client, asked := ReplicaView(str(address)), None)
            failing = asked.status.failing_checks if asked.status else {}
            return "; ".join(f"{check}: {why}" for check, why in failing.items())
    return ""


async def _ask(client: Client, replica: ReplicaView, url: str | None) -> None:
    try:
        if pod := replica.pod:
            target = ref("Pod", f"{replica.name}:{port_named(pod['spec'], PROBE_PORT)}", pod["metadata"]["namespace"])
            said = await client.request("GET", target._replace(subresource="proxy/statusz"), timeout=_ASK_SECONDS)
        else:
            timeout = aiohttp.ClientTimeout(_ASK_SECONDS)
            async with aiohttp.request("GET", f"{replica.name.rstrip('/')}/statusz", timeout=timeout) as response:
                said = await response.json()
        if isinstance(said, dict) and "clusters" in said:
            served = msgspec.convert(said, ClustersStatus).clusters
            replica.status = next((cluster.status for cluster in served if cluster.url == url), None)
            replica.error = None if replica.status else f"none of the clusters that it serves has the url {url}"
        else:
            replica.status = msgspec.convert(said, ReplicaStatus)
    except ApiError as error:
        replica.error = "no answer through the API server" if error.status == 0 else str(error)
    except (TimeoutError, aiohttp.ClientError, ValueError, msgspec.ValidationError):
        replica.error = "no status there; give the probe port, as in http://HOST:8080"
