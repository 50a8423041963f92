"""Showing judgements as text, JSON, JUnit or SARIF. All but JUnit are written as they come, so memory stays flat."""

import html
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any
from urllib.parse import quote

from webhookd.logs import printable
from webhookd.offline.manifests import Manifest
from webhookd.offline.result import Edit, Judgement, PolicyViolation
from webhookd.tables import table
from webhookd.version import __version__

_CATEGORIES = {
    "passed": "passed",
    "denied": "denied",
    "undecided": "could not be judged",
    "unmatched": "matched no policy",
}
_LINES_ON_A_SCREEN = 20
_FINDING_KEYS = ("policy", "message", "field", "mode", "result")
_COLOURS = {"denied": 31, "error": 31, "outage": 31, "undecided": 35, "warning": 33, "note": 36, "-": 31, "+": 32}


class Report:
    def __init__(self, *, show_diff: bool = False) -> None:
        self.is_strict = False
        self.gate_faults = 0
        self.in_an_outage = 0  # the objects that would pass, but only with a replica
        self.missed = 0  # the stored objects that lack a mutation
        self.errors: list[str] = []
        self.skipped: list[str] = []
        self.counts = dict.fromkeys(_CATEGORIES, 0)
        self._show_diff = show_diff
        self._output = sys.stdout  # while policies run, their prints go to standard error

    @property
    def exit_code(self) -> int:
        fails = self.counts["denied"] or self.in_an_outage or (self.missed and self.is_strict)
        return 2 if self.errors or self.counts["undecided"] else 1 if fails else 0

    def doubt(self, *lines: str) -> None:
        """For what is most likely a mistake, but may only be newer than we are."""
        (self.errors if self.is_strict else self.skipped).extend(lines)

    def add(self, result: Judgement, manifest: Manifest | None) -> None:
        with redirect_stdout(self._output):
            self._write(result, manifest)
        self.counts[result.category] += 1
        self.in_an_outage += bool(result.needs_replica)
        self.missed += any(finding.result == "missed" for finding in result.findings)
        self.gate_faults += len(result.gate_faults)
        self.errors += (
            f"{_place(manifest, None)}{result.title}: {policy}: {fault}" for policy, fault in result.gate_faults
        )

    def finish(self) -> None:
        self._close()
        sys.stdout.flush()
        for label, lines in (("note", self.skipped), ("error", self.errors)):
            for line in lines:
                print(f"{label}: {printable(line)}", file=sys.stderr)

    def _write(self, result: Judgement, manifest: Manifest | None) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        raise NotImplementedError


def _remarks(result: Judgement) -> Iterator[tuple[str, PolicyViolation]]:
    """Everything to say about an object, each with its label."""
    refusal = "undecided" if result.allowed is None else "denied"
    yield from (
        ("error" if violation.policy in result.broken else refusal, violation) for violation in result.violations
    )
    yield from (("warning", violation) for violation in result.tolerated)
    yield from (
        ("outage", PolicyViolation(name, "with no replica up, this would fail", None))
        for name in result.needs_replica or ()
    )
    yield from (("missed", PolicyViolation(*finding[:3])) for finding in result.findings if finding.result == "missed")
    said = set(map(str, result.tolerated))
    yield from (("warning", PolicyViolation("", text, None)) for text in result.warnings if text not in said)
    yield from (("note", PolicyViolation("", text, None)) for text in result.notes)


def _place(manifest: Manifest | None, field: str | None) -> str:
    return f"{manifest.document.file}:{manifest.line(field)}: " if manifest else ""


def _paint(text: str, style: str) -> str:
    coloured = style in _COLOURS and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m" if coloured else text


class TextReport(Report):
    def __init__(self, *, show_diff: bool = False) -> None:
        super().__init__(show_diff=show_diff)
        self._lines = 0
        self._by_policy: Counter[tuple[str, str]] = Counter()

    def _write(self, result: Judgement, manifest: Manifest | None) -> None:
        for label, remark in _remarks(result):
            place, text = printable(_place(manifest, remark.field)), printable(f"{result.title}: {remark}")
            print(f"{place}{_paint(label, label)}: {text}{printable(manifest.from_source) if manifest else ''}")
            self._lines += 1
        self._by_policy.update({(finding.policy, finding.result) for finding in result.findings})
        for edit in result.edits if self._show_diff else ():
            print(*(_paint(printable(line), line[:1]) for line in _diff(edit)), sep="\n")

    def _close(self) -> None:
        if self._lines > _LINES_ON_A_SCREEN and self._by_policy:
            rows = [[*key, count] for key, count in sorted(self._by_policy.items())]
            print(f"\n{table(['POLICY', 'RESULT', 'OBJECTS'], rows)}\n")
        parts = [
            f"{count} {_CATEGORIES[name]}"
            for name, count in self.counts.items()
            if count or name in ("passed", "denied")
        ]
        errors = {"could not be read": len(self.errors) - self.gate_faults, "with a wrong gate": self.gate_faults}
        errors |= {"would fail in an outage": self.in_an_outage, "missed a mutation": self.missed}
        print(", ".join([*parts, *(f"{count} {words}" for words, count in errors.items() if count)]))


def _diff(edit: Edit) -> Iterator[str]:
    import difflib

    import yaml

    before, after = (yaml.safe_dump(obj, sort_keys=False, allow_unicode=True).splitlines() for obj in edit[1:])
    return difflib.unified_diff(before, after, edit.subject, f"{edit.subject}, mutated", lineterm="")


def _cut(cell: str, longest: int = 160) -> str:
    return cell if len(cell) <= longest else f"{cell[: longest - 3]}..."


class SummaryReport(TextReport):
    """For a whole cluster: counts by policy and namespace, with one example each."""

    def __init__(self, *, show_diff: bool = False) -> None:
        super().__init__(show_diff=show_diff)
        self._objects: Counter[tuple[str, str, str]] = Counter()
        self._examples: dict[tuple[str, str, str], str] = {}
        self._missed: dict[tuple[str, str, str], tuple[set[str], dict[str, None]]] = {}  # the objects and the fields

    def _write(self, result: Judgement, manifest: Manifest | None) -> None:
        found = {
            (remark.policy, result.namespace or "-", label): remark
            for label, remark in reversed([*_remarks(result)])
            if remark.policy and label != "missed"
        }
        for finding in (finding for finding in result.findings if finding.result == "missed"):
            place = (finding.policy, result.namespace or "-", result.workload)
            names, fields = self._missed.setdefault(place, (set(), {}))
            names.add(result.name)
            fields[finding.field or ""] = None
        self._objects.update(found.keys())
        for key, violation in found.items():
            self._examples.setdefault(key, _cut(f"{result.kind} {result.name}: {violation._replace(policy='')}"))
        if result.allowed is None:
            self.skipped += [note for note in result.notes if note not in self.skipped]

    def _close(self) -> None:
        rows = [[*key, count, self._examples[key]] for key, count in sorted(self._objects.items())]
        if rows:
            print(table(["POLICY", "NAMESPACE", "RESULT", "OBJECTS", "EXAMPLE"], rows), end="\n\n")
        if rows := [
            [*key, len(names), _cut(", ".join(fields))] for key, (names, fields) in sorted(self._missed.items())
        ]:
            print(table(["MISSED MUTATION", "NAMESPACE", "WORKLOAD", "OBJECTS", "WOULD CHANGE"], rows), end="\n\n")
        super()._close()


class _StreamedList(Report):
    opening = ""

    def __init__(self, *, show_diff: bool = False) -> None:
        super().__init__(show_diff=show_diff)
        self._started = False

    def _item(self, item: dict[str, Any]) -> None:
        print("," if self._started else self.opening, json.dumps(item), sep="\n", end="")
        self._started = True

    def _end(self, closing: str) -> None:
        print("" if self._started else self.opening, closing, sep="\n")


class JsonReport(_StreamedList):
    opening = '{"results": ['

    def _write(self, result: Judgement, manifest: Manifest | None) -> None:
        self._item(
            {
                "file": manifest.document.file if manifest else None,
                "source": (manifest and manifest.source) or None,
                "kind": result.kind,
                "namespace": result.namespace,
                "name": result.name,
                "allowed": result.allowed,
                "violations": [violation._asdict() for violation in result.violations],
                "findings": [
                    dict(zip(_FINDING_KEYS, finding, strict=False)) for finding in dict.fromkeys(result.findings)
                ],
                "warnings": [str(remark) for label, remark in _remarks(result) if label in ("warning", "note")],
                "patch": result.patch,
                **({} if result.needs_replica is None else {"needsReplica": result.needs_replica}),
                **({"workload": result.workload} if result.workload else {}),
            }
        )

    def _close(self) -> None:
        self._end(f'], "summary": {json.dumps(self.counts)}, "errors": {json.dumps(self.errors)}}}')


class SarifReport(_StreamedList):
    opening = '{"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [{"results": ['

    def _write(self, result: Judgement, manifest: Manifest | None) -> None:
        for label, remark in _remarks(result):
            # GitHub takes no result without a file, so an object in a cluster gets a path that is made of its names.
            names = filter(None, ["cluster", result.namespace, result.kind, result.name])
            path = manifest.origin if manifest else "/".join(names)
            region = {"startLine": manifest.line(remark.field) if manifest and path == manifest.document.file else 1}
            location = {
                "logicalLocations": [{"fullyQualifiedName": result.title}],
                "physicalLocation": {"artifactLocation": {"uri": quote(path)}, "region": region},
            }
            level = {"warning": "warning", "note": "note", "missed": "warning"}.get(label, "error")
            message = {"text": f"{result.title}: {remark}{manifest.from_source if manifest else ''}"}
            self._item(
                {"ruleId": remark.policy or "webhookd", "level": level, "message": message, "locations": [location]}
            )

    def _close(self) -> None:
        notices = [{"level": "error", "message": {"text": error}} for error in self.errors]
        invocation = {"executionSuccessful": not self.errors, "toolExecutionNotifications": notices}
        tool = {"driver": {"name": "webhookd", "version": __version__}}
        self._end(f'], "tool": {json.dumps(tool)}, "invocations": [{json.dumps(invocation)}]}}]}}')


class JunitReport(Report):
    """The one format that is kept until the end, since its counts come first."""

    def __init__(self, *, show_diff: bool = False) -> None:
        super().__init__(show_diff=show_diff)
        self._cases: list[str] = []

    def _write(self, result: Judgement, manifest: Manifest | None) -> None:
        source = manifest.from_source if manifest else ""
        lines = [f"{_place(manifest, remark.field)}{label}: {remark}{source}" for label, remark in _remarks(result)]
        element = {"denied": "failure", "undecided": "error", "unmatched": "skipped"}.get(result.category, "system-out")
        element = "failure" if result.needs_replica else element
        self._case(manifest.origin if manifest else result.namespace, result.title, element, lines)

    def _case(self, group: str, name: str, element: str, lines: list[str]) -> None:
        group, name, *lines = (html.escape(printable(text)) for text in (group, name, *lines))
        message = f' message="{lines[0]}"' if lines and element != "system-out" else ""
        body = "\n".join(lines)
        self._cases.append(
            f'<testcase classname="{group}" name="{name}"><{element}{message}>{body}</{element}></testcase>'
        )

    def _close(self) -> None:
        for error in self.errors:
            self._case("input", error.partition(": ")[0], "error", [error])
        counts = (
            f'tests="{len(self._cases)}" failures="{self.counts["denied"] + self.in_an_outage}" '
            f'errors="{self.counts["undecided"] + len(self.errors)}" skipped="{self.counts["unmatched"]}"'
        )
        document = "\n".join(
            [f'<testsuites><testsuite name="webhookd" {counts}>', *self._cases, "</testsuite></testsuites>"]
        )
        print(document.encode("ascii", "xmlcharrefreplace").decode())


REPORTS: dict[str, type[Report]] = {"text": TextReport, "json": JsonReport, "junit": JunitReport, "sarif": SarifReport}
