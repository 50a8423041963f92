"""Whether a policy's matchConstraints, or a binding's matchResources, select a request."""

from webhookd.admission.review import Review
from webhookd.cel.errors import Unknown
from webhookd.engine.scope import applicability
from webhookd.kube.resources import ANY
from webhookd.kube.selectors import Requirement, Selector
from webhookd.native.schema import LabelSelector, MatchResources, ResourceRule
from webhookd.policy.context import ClusterView, Context, Deadline
from webhookd.policy.parts import Match


def selector_of(written: LabelSelector) -> Selector:
    labels = (Requirement(key, "In", (value,)) for key, value in written.match_labels.items())
    expressions = (Requirement(found.key, found.operator, tuple(found.values)) for found in written.match_expressions)
    return Selector((*labels, *expressions))


async def selects(match: MatchResources, review: Review, cluster: ClusterView) -> bool | Unknown:
    """The result is an Unknown, which says why, if it depends on something that is not known offline."""
    selectors = Match((), selector_of(match.namespace_selector), selector_of(match.object_selector))
    found = await applicability(selectors, review, Context(Deadline.after(1), cluster=cluster))
    return all_of(_selects_resource(match, review), Unknown(found.doubt) if found.doubt else found.may_apply)


def all_of(*results: bool | Unknown) -> bool | Unknown:
    return False not in results and next((result for result in results if result is not True), True)


def _selects_resource(match: MatchResources, review: Review) -> bool | Unknown:
    """These rules can name objects and exclude resources, which a webhook's cannot."""

    def in_this_version(rule: ResourceRule) -> bool:
        return _is_listed(review.attributes.resource.version, rule.api_versions)

    converts = match.match_policy == "Equivalent"
    excluding = [rule for rule in match.exclude_resource_rules if _matches_in_some_version(rule, review)]
    including = [rule for rule in match.resource_rules if _matches_in_some_version(rule, review)]
    if any(map(in_this_version, excluding)):
        return False
    if match.resource_rules and not any(map(in_this_version, including)):
        return _may_be_converted(including[0]) if converts and including else False
    return _may_be_converted(excluding[0]) if converts and excluding else True


def _may_be_converted(rule: ResourceRule) -> Unknown:
    return Unknown(f"the API server may convert it to {rule.api_versions[0]} for a rule; write it in that version")


def _matches_in_some_version(rule: ResourceRule, review: Review) -> bool:
    request = review.attributes
    names = (written.partition("/") for written in rule.resources)
    return (
        _is_listed(request.operation, list(rule.operations))
        and _is_listed(request.resource.group, rule.api_groups)
        and any(
            plural in (ANY, request.resource.resource) and sub in (ANY, request.sub_resource)
            for plural, _, sub in names
        )
        and rule.scope in (ANY, "Namespaced" if review.is_namespaced else "Cluster")
        and (not rule.resource_names or review.name in rule.resource_names)
    )


def _is_listed(value: str, listed: list[str]) -> bool:
    return value in listed or ANY in listed
