"""Policy sets that someone has applied, and that are not enforced as they are written."""

from collections.abc import Iterator, Sequence

from webhookd.admin.doctor.findings import Finding
from webhookd.admin.survey import Survey
from webhookd.installation.policy_sets import CLUSTER_KIND, is_for
from webhookd.kube.objects import Object, mappings_in

_SHOWN = 5


def set_findings(survey: Survey, sets: Sequence[Object]) -> Iterator[Finding]:
    """A tenant's set is only a risk, since no tenant may make the platform's `doctor` fail."""
    statuses = [replica.status for replica in survey.replicas if replica.status]
    are_off = bool(statuses) and all(status.sets is None for status in statuses)
    troubled = [
        (one, why)
        for one in sorted(sets, key=lambda one: one["kind"] != CLUSTER_KIND)
        if is_for(one, survey.installation.name) and (why := "policy sets are off" if are_off else _trouble_of(one))
    ]
    for one, why in troubled[:_SHOWN]:
        name = "/".join(filter(None, [one["metadata"].get("namespace"), one["metadata"]["name"]]))
        fix = "set policySets.enabled=true, or delete it" if are_off else "correct it, and apply it again"
        yield Finding(f"the {one['kind']} {name} is not in force: {why}", fix, is_fault=one["kind"] == CLUSTER_KIND)


def _trouble_of(policy_set: Object) -> str:
    """A pause is reported elsewhere, and so is whatever keeps a set waiting."""
    failed = (one for one in mappings_in(policy_set.get("status"), "conditions") if one.get("status") == "False")
    return next((str(one.get("message")) for one in failed if one.get("reason") not in ("Paused", "Waiting")), "")
