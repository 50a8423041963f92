"""Gates and match conditions that raise. No replica is called then, so only the API server's metrics show it."""

import re
from collections.abc import Iterator, Mapping

from webhookd.admin.doctor.enforcement import stored_entries
from webhookd.admin.doctor.findings import Finding
from webhookd.admin.survey import Survey
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.cluster.references import METRICS
from webhookd.installation.stored_entries import policies_of
from webhookd.kube.objects import Object
from webhookd.kube.resources import Resource
from webhookd.loading.cel_fields import unguarded_fields

_METRIC = rb"apiserver_admission_match_condition_evaluation_errors_total"
_ERRORS = re.compile(rb'^%b\{.*\bname="(.*?)".*\} (\S+)$' % _METRIC, re.MULTILINE)


async def condition_errors(client: Client, unread: list[str]) -> dict[str, float]:
    """By the name of the entry, since the start of whichever API server answers."""
    try:
        async with client.respond("GET", METRICS) as response:
            page = await response.read()
    except ApiError as error:  # a proxy in front of the API server may not pass this path on
        unread.append(f"whether a gate raises, by the API server's /metrics: {error}")
        return {}
    errors: dict[str, float] = {}
    for name, count in _ERRORS.findall(page):
        errors[name.decode()] = errors.get(name.decode(), 0) + float(count)
    return errors


def raising_conditions(survey: Survey, errors: Mapping[str, float]) -> Iterator[Finding]:
    """The count outlives a correction, so it is a fault only while the condition can be seen to raise."""
    for entry in stored_entries(survey):
        if (count := errors.get(entry["name"])) and (policies := ", ".join(dict.fromkeys(policies_of(entry)))):
            field = next(_unguarded_in(entry), "")
            why = f"it raises on an object with no {field}" if field else "it may have been corrected since"
            yield Finding(
                f"the API server could not evaluate the gate or a match condition of {policies} on {count:.0f} "
                f"write(s), and followed failurePolicy; {why}",
                "guard optional fields with `has()` or `.?`; `webhookd pause` that policy meanwhile",
                is_fault=bool(field),
            )


def _unguarded_in(entry: Object) -> Iterator[str]:
    expressions = [condition["expression"] for condition in entry.get("matchConditions") or ()]
    for rule in entry.get("rules") or ():
        resources = [Resource(rule["apiGroups"][0], rule["apiVersions"][0], name) for name in rule["resources"]]
        yield from (field for resource in resources for field in unguarded_fields(expressions, [resource]))
