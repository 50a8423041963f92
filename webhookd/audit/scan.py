"""`webhookd check --cluster`: judge what is stored now. Read-only, a page at a time."""

import sys
from collections.abc import Iterator
from itertools import product

from webhookd.admission.review import Review
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.cache_feed import collection_of
from webhookd.cluster.client import Client
from webhookd.cluster.discovery import Served, expand, locate
from webhookd.cluster.references import ref
from webhookd.engine.policy_set import PolicySet
from webhookd.kube.objects import GroupVersionResource, Object
from webhookd.kube.resources import ANY, Resource
from webhookd.kube.workload_owners import workload_name_of
from webhookd.offline.checking import Scenario
from webhookd.offline.judge import Judge
from webhookd.offline.offline_cluster import OfflineCluster
from webhookd.offline.reports import Report
from webhookd.offline.requests import review_of, stored_review

_BAR_WIDTH = 30


async def scan(
    client: Client, policy_set: PolicySet, scenario: Scenario, report: Report, *, only_namespace: str | None
) -> None:
    cluster = OfflineCluster(policy_set, is_in_cluster=True)
    judge = Judge(
        policy_set,
        cluster,
        scenario.excluded,
        enforce=scenario.enforce,
        as_stored=scenario.as_stored,
        knows_writer=scenario.knows_writer,
        images=scenario.images,
    )
    await _learn_namespaces(client, cluster, only_namespace, report)
    await _fill_caches(client, policy_set, cluster, only_namespace, report)
    await _learn_limit_ranges(client, cluster, only_namespace or "", report)
    listed = 0

    def as_review(served: Served, obj: Object) -> Review:
        if scenario.as_stored:
            return stored_review(served.resource, obj, scenario.user)
        return review_of(cluster, obj, None, "CREATE", scenario.user)

    targets = await _targets(client, policy_set, cluster, report)
    for served in (served for served in targets if served.namespaced or not only_namespace):
        cluster.define(served.ref.group, served.kind, served.ref.plural, namespaced=served.namespaced)
        done = 0
        try:
            async for page in client.pages(served.ref._replace(namespace=only_namespace or ""), outlives_snapshot=True):
                for obj in page["items"]:
                    result = await judge.judge(as_review(served, obj))
                    await judge.add_missed(stored_review(served.resource, obj, scenario.user), result)
                    result.workload = workload_name_of(obj)
                    report.add(result, None)
                done += len(page["items"])
                _show_progress(served.ref.resource, done, done + page["metadata"].get("remainingItemCount", 0))
            listed += 1
        except ApiError as error:
            (report.skipped if error.status == 403 else report.errors).append(f"skipped {served.ref}: {error}")
        finally:
            _show_progress("", 0, 0)
    if not listed:
        report.errors.append("nothing that the policies judge could be listed; only their rules for CREATE are tried")


async def _learn_namespaces(client: Client, cluster: OfflineCluster, only: str | None, report: Report) -> None:
    """What may not be read stays unknown, and the judge says so where it matters."""
    try:
        found = (
            [await client.request("GET", ref("Namespace", only))] if only else await client.list_all(ref("Namespace"))
        )
    except ApiError as error:
        if error.status != 403:
            raise
        report.skipped.append(f"skipped the labels of namespaces: {error}")
    else:
        for namespace in found:
            cluster.add_namespace(namespace)


async def _fill_caches(
    client: Client, policy_set: PolicySet, cluster: OfflineCluster, only: str | None, report: Report
) -> None:
    for cache in (*policy_set.caches, *policy_set.server_caches):
        try:
            collection, query = await collection_of(client, cache)
            try:
                objects = await client.list_all(collection, query)
            except ApiError as error:
                if not (
                    error.status == 403 and only and cache._resource.namespaced is not False and not cache._namespace
                ):
                    raise
                objects = await client.list_all(collection._replace(namespace=only), query)
                report.skipped.append(f"the cache of {cache._resource} holds only the objects in {only}: {error}")
            cluster.complete_stores[cache] = cache._new_store(objects)
        except ApiError as error:
            report.errors.append(f"the cache of {cache._resource} is empty: {error}")


async def _learn_limit_ranges(client: Client, cluster: OfflineCluster, namespace: str, report: Report) -> None:
    try:
        for limit_range in await client.list_all(ref("LimitRange", "", namespace)):
            cluster.add_consulted(limit_range)
    except ApiError as error:
        report.skipped.append(f"skipped the defaults of LimitRanges: {error}")


async def _targets(client: Client, policy_set: PolicySet, cluster: OfflineCluster, report: Report) -> list[Served]:
    rules = [rule for policy in policy_set.policies for rule in policy.match.rules]
    workloads = [workload.resource for workload in policy_set.workloads]
    if any(policy.sees_new_pods for policy in policy_set.policies):
        rules += ((resource, ("CREATE",)) for resource in workloads)
    rules += ((resource, ("CREATE",)) for resource in _native_resources(cluster))
    targets: list[Served] = []
    unread_groups: list[str] = []
    for resource in dict.fromkeys(
        resource for resource, operations in rules if "CREATE" in operations and not resource.subresource
    ):
        try:
            if ANY in (resource.plural, resource.group) or resource in workloads:
                targets += await expand(client, resource, unread_groups)
            else:
                targets.append(await locate(client, resource))
        except ApiError as error:
            report.skipped.append(f"skipped {resource}: {error}")
    report.skipped += (f"skipped {group}, since that group does not answer" for group in dict.fromkeys(unread_groups))
    return list(dict.fromkeys(targets))


def _native_resources(cluster: OfflineCluster) -> Iterator[Resource]:
    for policy, _ in cluster.native.bound if cluster.native else ():
        for rule in policy.spec.match_constraints.resource_rules:
            if {"CREATE", ANY} & set(rule.operations):
                for group, version, name in product(rule.api_groups, rule.api_versions, rule.resources):
                    plural, _, subresource = name.partition("/")
                    if subresource in ("", ANY):
                        yield _NativeResource(group, version, plural)


class _NativeResource(Resource):
    """Kubernetes' own wildcards leave nothing out, and may stand for the group alone."""

    def matches(self, resource: GroupVersionResource, subresource: str, *, namespaced: bool) -> bool:
        return self.plural in (ANY, resource.resource)


def _show_progress(label: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = f"[{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {done}/{total} {label}" if total else ""
        print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
