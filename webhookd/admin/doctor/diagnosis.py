"""The faults of one installation, from evidence that has been gathered. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from webhookd.admin.doctor.enforcement import failing_code, has_ready_leader, missing_entries
from webhookd.admin.doctor.findings import Finding
from webhookd.admin.doctor.webhook_audit import Backend
from webhookd.admin.rotating import live_bundles
from webhookd.admin.survey import REVIEW_PORT, Survey, port_named
from webhookd.cluster.probe import ProbeFailed
from webhookd.errors import Problem
from webhookd.installation.names import SERVICE_PORT
from webhookd.installation.status import ReplicaStatus
from webhookd.kube.objects import Object
from webhookd.pki.bundles import bundles_for
from webhookd.registration.size import OWN_AUTHORITY_BYTES, size_problem

NO_DEPLOYMENT = Problem(
    "there is no Deployment",
    "with policiesFromParent the parent chart must render it, and with offCluster.enabled you start the replicas",
)


@dataclass(frozen=True)
class Evidence:
    survey: Survey
    backend: Backend | None  # None for replicas outside the cluster
    missing_permissions: list[str]
    canary_failure: ProbeFailed | None
    own_namespace: Object | None = None
    configurations: Sequence[Object] = ()  # every one in the cluster


def faults(evidence: Evidence) -> Iterator[Finding]:
    survey = evidence.survey
    if not survey.installed:
        yield Finding(f"there is no installation named {survey.installation.name}", "check --name and --context")
        return
    if evidence.own_namespace and evidence.own_namespace["metadata"].get("deletionTimestamp"):
        yield Finding(
            f"the namespace {survey.installation.namespace} is being deleted, so nothing of ours can be made there",
            "let the deletion finish, and install webhookd again",
        )
    yield from _configurations(survey) if survey.webhooks_enabled else ()
    if evidence.missing_permissions:
        missing = ", ".join(evidence.missing_permissions)
        yield Finding(f"RBAC is missing: {survey.installation.username} may not {missing}", _REAPPLY)
    yield from _replicas(survey)
    if survey.webhooks_enabled:
        yield from _service(survey, evidence.backend) if evidence.backend else ()
        yield from _trust(survey)
        yield from _trust_of_others(survey, evidence.configurations)
        # Without its entry the canary fails too, but says less.
        yield from missing_entries(survey) if has_ready_leader(survey) else ()
        # With no ready Pod the canary must fail, and that says nothing about the network.
        if evidence.canary_failure and (not evidence.backend or evidence.backend.ready_endpoints):
            yield from _canary(survey, evidence.canary_failure)
    if not survey.leader:
        yield Finding("no replica leads, so nothing renews certificates or restores entries", _logs(survey))
    elif survey.state == "waiting" and not survey.configuration_problems:
        yield Finding(f"no policy is enforced yet: {survey.message}", "`webhookd wait` follows it")
    # A failing check has been reported above, with its cause. So has a configuration that cannot be used.
    reporters: dict[str, list[str]] = {}
    for replica in survey.replicas if not survey.configuration_problems else ():
        for problem in replica.status.problems if replica.status and replica.status.ready else ():
            reporters.setdefault(problem, []).append(replica.name)
    for problem, names in reporters.items():
        yield Finding(f"a replica reports: {problem} (on {', '.join(names)})", _logs(survey))
    yield from missing_entries(survey)
    yield from failing_code(survey)
    mistakes = (mistake for replica in survey.replicas if replica.status for mistake in replica.status.mistakes)
    yield from (Finding(one, "correct it, and upgrade; `webhookd check --strict` finds this") for one in mistakes)
    # Last, since someone may have paused it because of a fault above.
    if survey.state == "paused":
        yield Finding("webhookd is paused: no policy is enforced", "`webhookd resume`, once nothing else is wrong")


_REAPPLY = "`helm upgrade` with the same values, or `kubectl apply`, restores it"


def _kubectl(survey: Survey, command: str) -> str:
    return f"`kubectl -n {survey.installation.namespace} {command}`"


def _logs(survey: Survey) -> str:
    if survey.installation.url:
        return "read the replicas' logs"
    return f"read {_kubectl(survey, f'logs -l webhookd/name={survey.installation.name}')}"


def _configurations(survey: Survey) -> Iterator[Finding]:
    yield from (Finding(*problem) for problem in survey.configuration_problems)
    if survey.secret_is_immutable:
        yield Finding(
            f"the Secret {survey.installation.secret} is immutable, so its certificate cannot be renewed",
            "make it again without `immutable`, with `kubectl replace --force`, and stop whatever sets that",
        )
    if survey.state == "invalid":
        cause = f"a write was refused, so not every policy is in force as it is written: {survey.message}"
        yield Finding(cause, "correct what it names and upgrade, or `helm rollback`")
    trusted = survey.keyring.authorities if survey.keyring else ()
    authority_bytes = max((len(authority.pem) for authority in trusted), default=OWN_AUTHORITY_BYTES)
    for configuration in filter(None, survey.configurations.values()):
        if too_large := size_problem(configuration.get("webhooks") or (), authority_bytes):
            yield Finding(*too_large)


def disagreement(fingerprints: Mapping[str, str]) -> Finding | None:
    """`fingerprints` are those of replicas that run the same version, by name."""
    if len(set(fingerprints.values())) < 2:
        return None
    held = ", ".join(f"{name} has {fingerprint}" for name, fingerprint in sorted(fingerprints.items()))
    return Finding(
        f"replicas of one version loaded different policies, so new entries cannot be written: {held}",
        "make the policies' names and options independent of the time, the host and random numbers",
    )


def _replicas(survey: Survey) -> Iterator[Finding]:
    if not (survey.deployments or survey.replicas or survey.leader or survey.installation.url or survey.unread):
        yield Finding(*NO_DEPLOYMENT)
    by_replica_set: dict[str, dict[str, str]] = {}
    for replica in survey.replicas:
        if replica.status:
            version = replica.pod["metadata"]["labels"].get("pod-template-hash") if replica.pod else ""
            by_replica_set.setdefault(version, {})[replica.name] = replica.status.fingerprint
    yield from filter(None, map(disagreement, by_replica_set.values()))
    for deployment in survey.deployments:
        name = deployment["metadata"]["name"]
        serves = port_named(deployment["spec"]["template"]["spec"], REVIEW_PORT)
        if deployment["spec"]["replicas"] == 0 and serves:
            scale = _kubectl(survey, f"scale deployment/{name} --replicas=3")
            yield Finding(
                f"the Deployment {name} is scaled to zero", f"{scale}; `webhookd pause` lets writes through now"
            )
        for condition in deployment["status"].get("conditions", ()):
            if condition["type"] == "ReplicaFailure":
                yield Finding(f"the Pods of {name} cannot be created: {condition['message']}", "lift what refuses them")
    for replica in (replica for replica in survey.replicas if not replica.stopping):
        if replica.crash:
            cause = f"the Pod {replica.name} does not start: {replica.crash}"
            yield Finding(
                cause,
                "correct the policy or the value, or roll back; under Argo CD, also end the open sync",
            )
        elif replica.not_started:
            cause = f"the Pod {replica.name} does not start: {replica.not_started}"
            yield Finding(cause, "check the nodes, and the values image, imagePullSecrets, resources and tolerations")
        for check, why in replica.status.failing_checks.items() if replica.status else ():
            fix = "add the resource to the value rbac.read, or install its CRD" if check == "caches" else _logs(survey)
            yield Finding(f"{replica.name} is not ready: {check}: {why}", fix)
        status = replica.status or ReplicaStatus()
        for policy, count in (status.gate_faults | (status.audit.gate_faults if status.audit else {})).items():
            yield Finding(
                f"the gate of {policy} is wrong: on {replica.name} the policy acted on {count} write(s) that it skips, "
                "which would get in with no replica up",
                "give that policy `gate=False`, and report this with its source",
            )


def _service(survey: Survey, backend: Backend) -> Iterator[Finding]:
    name, service = survey.installation.name, backend.service
    pods = [replica.pod for replica in survey.replicas if replica.pod and replica.answers_reviews]
    if service is None:
        yield Finding(f"the Service {name} does not exist", _REAPPLY)
        return
    selector = service["spec"].get("selector") or {}
    selected = [pod for pod in pods if selector and selector.items() <= pod["metadata"]["labels"].items()]
    port = next((port for port in service["spec"]["ports"] if port["port"] == SERVICE_PORT), None)
    if pods and not selected:
        yield Finding(f"the selector of the Service {name} matches no webhookd Pod: {selector}", _REAPPLY)
    elif port is None:
        yield Finding(f"the Service {name} has no port {SERVICE_PORT}", _REAPPLY)
    elif selected and not any(_listens_on(pod, port["targetPort"]) for pod in selected):
        cause = (
            f"the Service {name} has the wrong target port, {port['targetPort']}; the Pods listen on {_port(survey)}"
        )
        yield Finding(cause, f"set targetPort to {REVIEW_PORT} with {_kubectl(survey, f'edit service/{name}')}")
    elif not backend.ready_endpoints:
        fix = "get a Pod ready" if survey.state == "paused" else "`webhookd pause` lets writes through meanwhile"
        yield Finding(f"the Service {name} has no ready endpoint", fix)


def _listens_on(pod: Object, target_port: int | str) -> bool:
    return target_port in (REVIEW_PORT, port_named(pod["spec"], REVIEW_PORT))


def _port(survey: Survey) -> int | str:
    return next(
        filter(None, (port_named(replica.pod["spec"], REVIEW_PORT) for replica in survey.replicas if replica.pod)),
        "its port",
    )


def _served_authorities(survey: Survey) -> set[str]:
    served = {replica.status.leaf.issuer for replica in survey.replicas if replica.status and replica.status.leaf}
    if not served and survey.keyring and survey.keyring.leaf:
        served = {issuer.fingerprint for issuer in survey.keyring.leaf.issuers(survey.keyring.authorities)[:1]}
    return served


def _trust_of_others(survey: Survey, configurations: Sequence[Object]) -> Iterator[Finding]:
    served, has_own_authority = _served_authorities(survey), bool(survey.keyring and survey.keyring.signer)
    for found in (found for found in configurations if found["metadata"]["name"] != survey.installation.name):
        bundles = ({one.fingerprint for one in bundle} for bundle in bundles_for(found, survey.installation))
        # With no bundle the API server trusts the public CAs, which may have signed a supplied certificate.
        if any(not served <= bundle for bundle in bundles if bundle or has_own_authority):
            where = f"{found['kind'].lower()}/{found['metadata']['name']}"
            cause = f"{where} calls webhookd with a caBundle that lacks the CA of the certificate being served"
            yield Finding(cause, "add it to the value `inject`, or delete it")


def _trust(survey: Survey) -> Iterator[Finding]:
    served = _served_authorities(survey)
    if any(not served <= bundle for bundle in live_bundles(survey)):
        cause = "the caBundle does not hold the CA of the certificate being served"
        if survey.leader:
            yield Finding(
                cause, "stop whatever else writes it (cert-manager's injector, Argo CD); the leader restores it"
            )
        else:
            yield Finding(f"{cause}, and no leader is there to restore it", "get a replica that may lead running again")


def _canary(survey: Survey, failure: ProbeFailed) -> Iterator[Finding]:
    statuses = [replica.status for replica in survey.replicas if replica.status and replica.answers_reviews]
    where = survey.installation.url or f"the Service {survey.installation.name}"
    if statuses and not any(status.ready for status in statuses):
        return  # that has been reported, and explains this
    if failure.only_if_large:
        yield Finding(
            f"small reviews reach the replicas, but a large one is lost: {failure}",
            "compare the MTU of the control plane's network with that of the Pods, and check any proxy between them",
        )
    elif failure.stage == "closed" and any(status.asks_for_client_certificate for status in statuses):
        yield Finding(
            f"the replicas ask for a client certificate, and refuse the API server's handshake: {failure}",
            "give the API server a certificate from that CA in its admission kubeconfig, or unset tls.clientCA",
        )
    elif failure.stage == "untrusted" and statuses and not any(_trust(survey)):
        yield Finding(
            f"the caBundle trusts the replicas, so something else may answer at {where}: {failure}",
            "check the load balancer's backends, DNS, and any mesh or proxy that ends TLS; or, if the error is about "
            "a name or a date, the certificate and the clocks",
        )
    elif failure.stage in ("refused", "closed") and statuses:
        yield Finding(
            f"the replicas are ready, but {where} does not lead to them, or not to all: {failure}",
            "check its address, port and backends, and any mesh or proxy between the API server and the replicas",
        )
    elif failure.stage == "dropped":
        yield Finding(
            f"traffic from the control plane to the Pods is dropped: {failure}",
            f"allow TCP {_port(survey)} from the API servers in the firewall and any NetworkPolicy; "
            "on private GKE set ports.https=10250, and on an overlay network set hostNetwork=true "
            "(its rollouts need a spare node)",
        )
    else:
        yield Finding(str(failure), "fix any fault above; docs/guides/operations.md is ordered by this error text")
