"""`webhookd report`: the audit's findings. It needs only the right to read the reports."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from webhookd.admin.survey import or_default
from webhookd.audit.report_format import FORMATS, Format, totals_in
from webhookd.cluster.api_errors import ApiError
from webhookd.cluster.client import Client
from webhookd.errors import WebhookdError
from webhookd.installation.names import INSTALLATION_LABEL, Installation
from webhookd.kube.objects import Object
from webhookd.logs import printable
from webhookd.policy.options import check_dns_label
from webhookd.tables import table
from webhookd.timestamps import format_time


class Row(NamedTuple):
    policy: str
    namespace: str
    kind: str
    name: str
    result: str
    mode: str
    foundIn: str
    field: str
    message: str
    firstSeen: str

    @property
    def place(self) -> str:
        return self.field if self.foundIn in ("", self.kind) else f"{self.foundIn}: {self.field}".rstrip(": ")


class Total(NamedTuple):
    policy: str
    namespace: str
    findings: int
    excepted: int


@dataclass
class Overview:
    rows: list[Row] = field(default_factory=list)
    totals: list[Total] = field(default_factory=list)
    not_audited: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    @property
    def unlisted(self) -> int:
        return sum(total.findings for total in self.totals) - len(self.rows)

    @property
    def remarks(self) -> list[str]:
        found, excepted = (sum(getattr(total, count) for total in self.totals) for count in ("findings", "excepted"))
        counts = f"{found} finding(s), and {excepted} excepted"
        capped = f"; {self.unlisted} are not listed, since a report is capped. `webhookd check --cluster` has all"
        return [
            counts + (capped if self.unlisted else ""),
            *(f"{name}: {why}" for name, why in self.not_audited.items()),
            *self.doubts,
        ]

    def as_json(self) -> Object:
        lists: dict[str, Sequence[Row | Total]] = {"findings": self.rows, "totals": self.totals}
        return {
            **{key: [item._asdict() for item in items] for key, items in lists.items()},
            "notAudited": self.not_audited,
            "notes": self.doubts,
        }

    def as_text(self) -> str:
        rows = [
            [
                row.policy,
                row.namespace or "-",
                f"{row.kind}/{row.name}",
                row.mode,
                row.firstSeen,
                row.place,
                row.message,
            ]
            for row in self.rows
        ]
        header = ["POLICY", "NAMESPACE", "OBJECT", "MODE", "FIRST SEEN", "FIELD", "MESSAGE"]
        return "\n".join([*([table(header, rows), ""] if rows else []), *map(printable, self.remarks)])


async def read_overview(client: Client, name: str | None, namespace: str | None, policies: Sequence[str]) -> Overview:
    for given in filter(None, [name, namespace, *(part for policy in policies for part in policy.split("/"))]):
        check_dns_label(given)
    found = [await _reports(client, report_format, name, namespace) for report_format in FORMATS.values()]
    if not any(isinstance(reports, list) for reports in found):
        denied = next((error for error in found if isinstance(error, ApiError) and error.status == 403), None)
        hint = "" if namespace else "; with the rights of one namespace, add -n"
        raise WebhookdError(
            f"{denied}{hint}" if denied else "the cluster has no CRD for reports; see docs/guides/audit.md"
        )
    overview = Overview()
    for report in (report for reports in found if isinstance(reports, list) for report in reports):
        _add(overview, report, policies)
    for report_format, error in zip(FORMATS.values(), found, strict=True):
        is_denied = isinstance(error, ApiError) and error.status == 403
        if is_denied and not overview.totals and await client.get(report_format.ref("", "")._replace(plural="")):
            overview.doubts.append(f"if the audit writes to {report_format.group}, its report was not read: {error}")
    mentioned = {*(total.policy for total in overview.totals), *overview.not_audited}
    overview.doubts += (f"no report mentions a policy {policy}" for policy in policies if policy not in mentioned)
    if not any(reports for reports in found if isinstance(reports, list)):
        overview.doubts.append(
            "there is no report: nothing was found there, or the audit is off or has not written yet"
        )
    overview.rows.sort()
    overview.totals.sort()
    return overview


async def _reports(
    client: Client, report_format: Format, name: str | None, namespace: str | None
) -> list[Object] | ApiError:
    query = {"labelSelector": f"{INSTALLATION_LABEL}={name}" if name else INSTALLATION_LABEL}
    namespaced = report_format.ref("", "any")._replace(namespace=namespace or "")
    try:
        reports = await client.list_all(namespaced, query)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        # A person may have the right to get one report, and none to list.
        with suppress(ApiError):
            return (
                [await client.request("GET", namespaced._replace(name=name or Installation().name))]
                if namespace
                else error
            )
        return error
    return (
        reports if namespace else reports + await or_default(client.list_all(report_format.ref("", ""), query), [], [])
    )


def _add(overview: Overview, report: Object, policies: Sequence[str]) -> None:
    namespace = report["metadata"].get("namespace", "")
    for policy, counts in totals_in(report).items():
        if not policies or policy in policies:
            excepted = counts.get("skip", 0)
            overview.totals.append(Total(policy, namespace, sum(counts.values()) - excepted, excepted))
    for result in (result for result in report.get("results") or () if not policies or result["policy"] in policies):
        if not result.get("resources"):
            overview.not_audited[result["policy"]] = result.get("message", "")
            continue
        subject, properties = result["resources"][0], result.get("properties") or {}
        about = (subject.get("kind", ""), subject.get("name", ""), result.get("result", ""))
        said = (
            properties.get("mode", ""),
            properties.get("foundIn", ""),
            properties.get("field", ""),
            result.get("message", ""),
        )
        seen = format_time((result.get("timestamp") or {}).get("seconds", 0))
        overview.rows.append(Row(result["policy"], namespace, *about, *said, seen))
