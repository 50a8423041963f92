"""Gathering the evidence for `doctor`. Read-only, but for dry runs and access reviews, which store nothing."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from webhookd.admin.doctor.cold_start import NetworkAgent, cold_start_risks, provides_network
from webhookd.admin.doctor.conditions import condition_errors, raising_conditions
from webhookd.admin.doctor.diagnosis import Evidence, faults
from webhookd.admin.doctor.enforcement import (
    copied_entries,
    empty_reach,
    exempted_namespaces,
    judged_namespaces,
    outdated_static_entries,
    stored_entries,
)
from webhookd.admin.doctor.findings import Finding, risk
from webhookd.admin.doctor.policy_sets import set_findings
from webhookd.admin.doctor.risks import (
    expiry_risks,
    hand_written_risks,
    idle_risks,
    neighbour_risks,
    outage_risks,
    placement_risks,
    refusal_risks,
    selector_risks,
    worker_risks,
)
from webhookd.admin.doctor.sample_write import namespaces_to_sample, sample_write
from webhookd.admin.doctor.webhook_audit import Backend, audit_entry
from webhookd.admin.survey import Survey, or_default, survey_all
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import Served, locate
from webhookd.cluster.probe import ProbeFailed, probe
from webhookd.cluster.references import Ref, configurations_of, lease_of, ref, secret_of
from webhookd.installation.names import Installation
from webhookd.installation.policy_sets import GROUP, PLURALS
from webhookd.kube.objects import Object
from webhookd.kube.resources import ANY, Resource
from webhookd.kube.workloads import PREVIEWED

# Each probe is a new connection, so a single bad backend among three is found nineteen times in twenty.
_PROBES = 8
_LARGE_REVIEW_BYTES = 64 * 1024  # many packets, even of jumbo frames
_ACCESS_REVIEWS = Ref("authorization.k8s.io", "v1", "subjectaccessreviews")


async def examine(client: Client, installation: Installation, replica_urls: Sequence[str]) -> list[Finding]:
    unread: list[str] = []
    survey, backend, canary_failure, configurations = await asyncio.gather(
        survey_all(client, installation, replica_urls),
        or_default(_backend(client, installation.namespace, installation.name), None, unread),
        _canary_failure(client, installation),
        _all_configurations(client, unread),
    )
    neighbours = {"labelSelector": "app.kubernetes.io/name!=webhookd", "limit": "1"}
    missing, budgets, nodes, unserved, others, node_agents = await asyncio.gather(
        or_default(_missing_permissions(client, survey), [], unread),
        or_default(client.list_all(ref("PodDisruptionBudget", namespace=installation.namespace)), None, unread),
        or_default(_other_zones(client, survey), set[str](), unread),
        _unserved_resources(client, survey),
        or_default(client.request("GET", ref("Pod", namespace=installation.namespace), query=neighbours), {}, unread),
        or_default(_network_agents(client), [], unread),
    )
    errors = await condition_errors(client, unread)
    namespaces, *sets = await asyncio.gather(
        or_default(client.list_all(ref("Namespace")), [], unread),
        *(or_default(_policy_sets(client, plural), [], unread) for plural in PLURALS.values()),
    )
    own = next((one for one in namespaces if one["metadata"]["name"] == installation.namespace), None)
    in_cluster = survey.deployments and not installation.url
    evidence = Evidence(survey, backend if in_cluster else None, missing, canary_failure, own, configurations)
    found = [
        *faults(evidence),
        *(one for one in unserved if one.is_fault),
        *raising_conditions(survey, errors),
        *set_findings(survey, [one for of_kind in sets for one in of_kind]),
        *copied_entries(survey, configurations),
        *outdated_static_entries(survey, configurations),
        *empty_reach(survey, namespaces),
    ]
    if not any(finding.is_fault for finding in found):
        for namespace in namespaces_to_sample(judged_namespaces(survey, namespaces), configurations):
            found += await sample_write(client, installation, namespace)
        found += refusal_risks(survey)
    return [
        *found,
        *placement_risks(survey, [{"spec": {"selector": {}}}] if budgets is None else budgets, nodes),
        *hand_written_risks(survey, configurations, backend.namespace if backend else None),
        *selector_risks(survey, configurations),
        *exempted_namespaces(survey, namespaces),
        *outage_risks(survey),
        *idle_risks(survey, configurations),
        *neighbour_risks(survey, others.get("items") or []),
        *cold_start_risks(survey, node_agents),
        *worker_risks(survey),
        *unserved,
        *expiry_risks(survey),
        *_not_checked([*survey.unread, *unread]),
    ]


async def examine_every_webhook(client: Client) -> list[Finding]:
    unread: list[str] = []
    entries = [
        (configuration, entry)
        for configuration in await _all_configurations(client, unread)
        for entry in configuration.get("webhooks") or ()
    ]
    services = list({_service_of(entry) for _, entry in entries} - {()})
    found = await asyncio.gather(*(or_default(_backend(client, *service), None, unread) for service in services))
    backends = dict(zip(services, found, strict=True))
    audited = (
        audit_entry(configuration, entry, backends.get(_service_of(entry)), client.now())
        for configuration, entry in entries
    )
    return [*(finding for findings in audited for finding in findings), *_not_checked(unread)]


def _not_checked(unread: list[str]) -> list[Finding]:
    return [risk(f"not checked: {reason}", "run this as a user who may") for reason in unread]


def _service_of(entry: Object) -> tuple[str, ...]:
    service = entry["clientConfig"].get("service")
    return (service["namespace"], service["name"]) if service else ()


async def _all_configurations(client: Client, unread: list[str]) -> list[Object]:
    lists = (client.list_all(target._replace(name="")) for target in configurations_of(Installation()).values())
    return [
        configuration
        for found in await asyncio.gather(*(or_default(read, [], unread) for read in lists))
        for configuration in found
    ]


async def _backend(client: Client, namespace: str, name: str) -> Backend:
    service, slices, found_namespace = await asyncio.gather(
        client.get(ref("Service", name, namespace)),
        client.list_all(
            ref("EndpointSlice", namespace=namespace), {"labelSelector": f"kubernetes.io/service-name={name}"}
        ),
        client.get(ref("Namespace", namespace)),
    )
    # A dual-stack Pod is in two slices.
    ready = {
        endpoint.get("targetRef", {}).get("name") or endpoint["addresses"][0]
        for endpoint_slice in slices
        for endpoint in endpoint_slice.get("endpoints") or ()
        if endpoint.get("conditions", {}).get("ready", True)
    }
    return Backend(service, len(ready), found_namespace)


async def _policy_sets(client: Client, plural: str) -> list[Object]:
    try:
        return await client.list_all(Ref(GROUP, "v1", plural))
    except ApiError as error:
        if error.status != 404:  # the CRDs are optional
            raise
        return []


async def _canary_failure(client: Client, installation: Installation) -> ProbeFailed | None:
    for padding in (*[0] * _PROBES, _LARGE_REVIEW_BYTES):
        try:
            await probe(client, installation, padding=padding)
        except ProbeFailed as failure:
            failure.only_if_large = bool(padding) and failure.stage == "dropped"
            return failure
    return None


async def _other_zones(client: Client, survey: Survey) -> set[str]:
    """The replicas' zones, and one more if the cluster has one. A large cluster's nodes are never all listed."""
    key, ours = "topology.kubernetes.io/zone", set(survey.zones.values()) - {""}
    query = {"labelSelector": f"{key},{key} notin ({','.join(ours)})", "limit": "1"}
    others = (await client.request("GET", ref("Node"), query=query))["items"] if ours else []
    return ours | {node["metadata"]["labels"][key] for node in others}


async def _network_agents(client: Client) -> list[NetworkAgent]:
    daemon_sets = list(filter(provides_network, await client.list_all(ref("DaemonSet"))))
    namespaces = await asyncio.gather(
        *(client.get(ref("Namespace", found["metadata"]["namespace"])) for found in daemon_sets)
    )
    return [
        NetworkAgent(found, namespace) for found, namespace in zip(daemon_sets, namespaces, strict=True) if namespace
    ]


async def _missing_permissions(client: Client, survey: Survey) -> list[str]:
    installation = survey.installation
    if not survey.deployments:
        return []  # replicas outside the cluster may be anyone; they report what they lack themselves
    targets = [lease_of(installation)]
    targets += [secret_of(installation), *configurations_of(installation).values()] if survey.webhooks_enabled else []
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{installation.namespace}"]

    async def lacking(target: Ref, verb: str) -> str | None:
        asked = {"group": target.group, "resource": target.plural, "name": target.name, "namespace": target.namespace}
        spec = {"user": installation.username, "groups": groups, "resourceAttributes": {**asked, "verb": verb}}
        review = await client.request("POST", _ACCESS_REVIEWS, body={"spec": spec})
        return None if review["status"]["allowed"] else f"{verb} {target}"

    needed = [(target, verb) for target in targets for verb in ("get", "list", "watch", "patch")]
    needed += [(ref("Namespace"), "get"), (ref("LimitRange"), "list")] if survey.webhooks_enabled else []
    return list(filter(None, await asyncio.gather(*(lacking(target, verb) for target, verb in needed))))


async def _unserved_resources(client: Client, survey: Survey) -> list[Finding]:
    resources = {
        Resource(rule["apiGroups"][0], rule["apiVersions"][0], rule["resources"][0].partition("/")[0])
        for entry in stored_entries(survey)
        for rule in entry.get("rules") or ()
    }

    async def located(resource: Resource) -> Served | None:
        try:
            return await locate(client, resource)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def unserved(resource: Resource) -> Finding | None:
        with suppress(ApiError):  # a group that does not answer may well have it
            if await located(resource):
                return None
            if other := await located(replace(resource, version=ANY)):
                cause = f"a policy is on version {resource.version} of {resource}, which the cluster serves only as"
                return Finding(f"{cause} {other.ref.version}", "name that version, or none")
            cause = f"a policy is on {resource}, which the cluster does not serve"
            return risk(cause, "install its CRD, or correct the name")
        return None

    # A second reading of a name is a guess, and every preview covers Argo Rollouts whether or not it is installed.
    optional = {*(reading for resource in resources for reading in resource.readings[1:])}
    optional |= {replace(workload.resource, namespaced=None) for workload in PREVIEWED}
    listed = [
        resource
        for resource in sorted(resources - optional, key=str)
        if resource.plural not in (ANY, "bindings") and not resource.plural.endswith("reviews")
    ]
    found = list(filter(None, await asyncio.gather(*map(unserved, listed))))
    if len(found) < len(resources - optional):
        return found
    return [Finding(f"nothing is enforced: {one.cause}", one.fix) for one in found]
