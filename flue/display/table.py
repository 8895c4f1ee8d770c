"""Plain aligned tables, the same on a terminal and in a pipe."""

import re
from collections.abc import Callable, Iterable, Sequence

from flue._util.text import fix_surrogates, printable
from flue.display.terminal import defuse

_NOTHING = "-"
_QUANTITY = re.compile(r"[-+≥]?\$?\d[\d,.]*(?:[kKM%]| ms| s| min \d+ s| h \d+ min)?")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A line per row, each with its newline. Nothing is cut; None shows as a dash; quantities align to the right."""
    columns = [_cells(values) for values in zip(headers, *rows, strict=True)]
    for cells in columns:
        if _holds_quantities(cells[1:]):
            cells[:] = _padded(cells, str.rjust)
        elif cells is not columns[-1]:
            cells[:] = _padded(cells, str.ljust)
    return "".join("  ".join(cells).rstrip() + "\n" for cells in zip(*columns, strict=True))


def _cells(values: Sequence[object]) -> list[str]:
    cells = [defuse(value) if isinstance(value, str) else _text(value) for value in values]
    return [cell if cell.isprintable() else _on_one_line(cell) for cell in cells]


def _on_one_line(cell: str) -> str:
    return defuse(" ".join(printable(fix_surrogates(cell)).split()))


def _holds_quantities(cells: list[str]) -> bool:
    known = set(cells) - {_NOTHING, "", "unknown"}
    return bool(known) and all(map(_QUANTITY.fullmatch, known))


def _padded(cells: list[str], pad: Callable[[str, int], str]) -> list[str]:
    if all(map(str.isascii, cells)):
        widest = max(map(len, cells))
        return [pad(cell, widest) for cell in cells]
    from rich.cells import cell_len

    widest = max(map(cell_len, cells))
    return [pad(cell, widest - cell_len(cell) + len(cell)) for cell in cells]


def _text(value: object) -> str:
    if value is None:
        return _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value)
