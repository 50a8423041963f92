"""Grouping policies into webhook entries, so that those with equal options cost the API server one call."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from webhookd.errors import LoadError
from webhookd.installation.policy_sets import set_of
from webhookd.kube.resources import ANY
from webhookd.kube.selectors import Selector
from webhookd.kube.workloads import Workload
from webhookd.policy.definition import Policy
from webhookd.policy.parts import Rule
from webhookd.registration.entries import Binding, Entry, SharedOptions

# Half of what the server accepts as request line and headers.
MAX_PATH_LENGTH = 32 * 1024


def _bindings_of(policy: Policy, workloads: Sequence[Workload]) -> Iterator[Binding]:
    options = policy.options
    by_version_key: dict[str, list[Rule]] = {}
    for rule in policy.match.rules:
        by_version_key.setdefault("wildcard" if rule[0].plural == ANY else rule[0].version, []).append(rule)
    for version_key, rules in by_version_key.items():
        yield Binding(policy, _shared(policy, version_key, options.mode), tuple(rules), options.mode)
    if policy.match.unselected_rules:
        shared = replace(_shared(policy, "v1", options.mode), object_selector=Selector())
        yield Binding(policy, shared, policy.match.unselected_rules, options.mode)
    if policy.sees_new_pods and not policy.mutates and options.workloads != "off":
        mode = options.workloads if options.mode == "enforce" else options.mode
        # The selector and the conditions are meant for the template's Pod, which only we can look at.
        shared = replace(_shared(policy, "workloads", mode), object_selector=Selector(), match_conditions=())
        rules = [(workload.resource, ("CREATE", "UPDATE")) for workload in workloads]
        yield Binding(policy, shared, tuple(rules), mode, tuple(workloads))


def _shared(policy: Policy, version_key: str, mode: str) -> SharedOptions:
    options, registries = policy.options, policy.needs.registries.registries if policy.needs.registries else ()
    return SharedOptions(
        verb=policy.verb,
        version_key=" ".join(filter(None, [version_key, *registries, set_of(policy.name)])),
        namespace_selector=policy.match.namespace_selector,
        object_selector=policy.match.object_selector,
        match_conditions=policy.match.conditions,
        failure_policy=options.failure_policy if mode == "enforce" else "Ignore",
        timeout_seconds=options.timeout_seconds,
        side_effects=options.side_effects,
        reinvoke=options.reinvoke,
    )


def entries_of(policies: Iterable[Policy], workloads: Sequence[Workload]) -> tuple[Entry, ...]:
    """Return the entries in the order of their first policy, which is the order in which mutating ones are called."""
    groups: dict[SharedOptions, list[Binding]] = {}
    for binding in (binding for policy in policies for binding in _bindings_of(policy, workloads)):
        groups.setdefault(binding.shared, []).append(binding)
    entries = tuple(Entry(shared, tuple(members)) for shared, members in groups.items())
    for entry in entries:
        if len(entry.path) > MAX_PATH_LENGTH:
            raise LoadError(
                f"{len(entry.bindings)} policies share one entry, and their names exceed {MAX_PATH_LENGTH} "
                "characters; shorten the names, or give some of them another timeout_seconds"
            )
    return entries
