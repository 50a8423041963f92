"""The audit's findings as one HTML page that needs nothing else. Every text from the cluster is escaped."""

import base64
import hashlib
from collections import Counter
from html import escape
from pathlib import Path
from string import Template

from webhookd.admin.reading_reports import Overview
from webhookd.logs import printable

_FOLDER = Path(__file__).parent / "page"
_BARS = 12


def render_page(overview: Overview, made_at: str) -> str:
    script = (_FOLDER / "filter.js").read_text()
    by_policy, by_namespace = Counter[str](), Counter[str]()
    for total in overview.totals:
        by_policy[total.policy] += total.findings
        by_namespace[total.namespace or "(cluster)"] += total.findings
    rows = (
        (
            row.policy,
            row.namespace or "(cluster)",
            f"{row.kind}/{row.name}",
            row.mode,
            row.firstSeen[:10],
            row.place,
            row.message,
        )
        for row in overview.rows
    )
    page = Template((_FOLDER / "report.html").read_text()).substitute(
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        made_at=made_at,
        remarks="".join(f"<li>{_text(remark)}</li>" for remark in overview.remarks),
        by_policy=_chart(+by_policy),
        by_namespace=_chart(+by_namespace),
        rows="\n".join(f"<tr>{''.join(f'<td>{_text(cell)}</td>' for cell in row)}</tr>" for row in rows),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _chart(counts: Counter[str]) -> str:
    most = max(counts.values(), default=1)
    bars = [
        f'<button type="button" value="{_text(name)}"><span class="name">{_text(name)}</span>'
        f'<span class="track"><span style="width: {100 * count / most:.1f}%"></span></span>'
        f"<span>{count:,}</span></button>"
        for name, count in counts.most_common(_BARS)
    ]
    return (
        "\n".join([*bars, f"<p>and {len(counts) - _BARS} more</p>" if len(counts) > _BARS else ""])
        if bars
        else "<p>None</p>"
    )


def _text(value: str) -> str:
    return escape(printable(value))
