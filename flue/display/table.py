"""Plain aligned tables, the same on a terminal and in a pipe."""

import re
from collections.abc import Iterable, Sequence

from flue.text import mend, printable

_NOTHING = "-"
_QUANTITY = re.compile(r"[-+≥]?\$?\d[\d,.]*(?:[kKM%]| ms| s| min \d+ s)?")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A line per row, each with its newline. Nothing is cut; None shows as a dash; quantities align to the right."""
    columns = [_column(header, values) for header, *values in zip(headers, *rows, strict=True)]
    return "".join("  ".join(cells).rstrip() + "\n" for cells in zip(*columns, strict=True))


def _column(header: str, values: Sequence[object]) -> list[str]:
    """Each step asks once whether the whole column needs it, since a store may list 100,000 rows."""
    cells = [header, *(value if isinstance(value, str) else _text(value) for value in values)]
    if not "".join(cells).isprintable():
        cells = [cell if cell.isprintable() else " ".join(printable(mend(cell)).split()) for cell in cells]
    known = set(cells[1:]) - {_NOTHING, "", "unknown"}
    pad = str.rjust if known and all(map(_QUANTITY.fullmatch, known)) else str.ljust
    if "".join(cells).isascii():
        widest = max(map(len, cells))
        return [pad(cell, widest) for cell in cells]
    from rich.cells import cell_len

    widths = list(map(cell_len, cells))
    widest = max(widths)
    return [pad(cell, widest - width + len(cell)) for cell, width in zip(cells, widths, strict=True)]


def _text(value: object) -> str:
    if value is None:
        return _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
