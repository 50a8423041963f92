"""Columns for a terminal, in the manner of kubectl."""

from collections.abc import Iterable, Sequence

from webhookd.logs import printable


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
