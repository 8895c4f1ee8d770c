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


def _column(header: object, values: Sequence[object]) -> list[str]:
    cells = [_cell(value) for value in (header, *values)]
    known = set(cells[1:]) - {_NOTHING, "", "unknown"}
    numeric = known and all(map(_QUANTITY.fullmatch, known))
    widths = [len(cell) if cell.isascii() else _width(cell) for cell in cells]
    widest, pad = max(widths), str.rjust if numeric else str.ljust
    return [pad(cell, widest - width + len(cell)) for cell, width in zip(cells, widths, strict=True)]


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value if value.isprintable() else " ".join(printable(mend(value)).split())
    if value is None:
        return _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else _cell(str(value))


def _width(text: str) -> int:
    from rich.cells import cell_len

    return cell_len(text)
