"""What `doctor` reports."""

from collections.abc import Sequence
from typing import NamedTuple

from webhookd.logs import printable


class Finding(NamedTuple):
    cause: str
    fix: str
    is_fault: bool = True


def risk(cause: str, fix: str) -> Finding:
    return Finding(cause, fix, is_fault=False)


def render_findings(findings: Sequence[Finding]) -> str:
    """Faults first, in the order found: along the path that a write takes, so a cause precedes its effects."""
    ordered = sorted(dict.fromkeys(findings), key=lambda finding: not finding.is_fault)
    blocks = [
        f"{'FAULT' if finding.is_fault else 'RISK '} {printable(finding.cause)}\n      Fix: {printable(finding.fix)}"
        for finding in ordered
    ]
    return "\n\n".join(blocks) or "No faults and no risks found."
