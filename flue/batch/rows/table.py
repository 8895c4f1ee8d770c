"""Rows from CSV and TSV."""

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from flue._util.tabular import distinct
from flue.batch.rows.row import BOM, Row, byte_size, invalid, is_text, too_long, undecodable
from flue.inputs import TEXT_BYTES

_DELIMITERS = ("\t", ",", ";", "|")
"""A table of one column counts as TSV, so that a comma in it is part of the text."""


class Header(NamedTuple):
    """A row of the table that may be its header."""

    names: list[str]
    delimiter: str
    pads_cells: bool
    """A space follows each delimiter."""
    lines_above: int
    rows_above: list[list[str]]

    @property
    def is_certain(self) -> bool:
        """Whether what stands above it can only be a title. Otherwise this may be a row of data that looks alike."""
        most_cells = max((sum(bool(cell.strip()) for cell in row) for row in self.rows_above), default=0)
        return most_cells == 0 or (most_cells == 1 and len(self.names) > 1)


def last_row_as_header(lines: list[str], accepts: Callable[[list[str]], bool]) -> Header | None:
    """The last row of `lines`, split by the delimiter that gives the most columns, if `accepts` takes their names."""
    csv.field_size_limit(max(csv.field_size_limit(), TEXT_BYTES))
    headers = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in reader]
        names = [cell.strip() for cell in rows[-1][0]]
        lines_above = rows[-2][1] if len(rows) > 1 else 0
        pads_cells = delimiter != "\t" and lines[lines_above].count(f"{delimiter} ") >= len(names) - 1
        if accepts(names):
            headers.append(Header(names, delimiter, pads_cells, lines_above, [row for row, _ in rows[:-1]]))
    return max(headers, key=lambda header: len(header.names), default=None)


def read_table(
    lines: Iterable[str | None], header: Header, header_number: int, check_columns: Callable[[list[str]], None]
) -> Iterator[Row]:
    """`lines` start with the header's. Raises FlueError where it cannot be told any more where a row ends."""
    records = _records(lines, header, header_number)
    _, cells, size = next(records)
    if not isinstance(cells, list):
        raise invalid(f"the header cannot be read: {cells}")
    names = [cell.strip() for cell in cells]
    check_columns(names)
    columns = distinct(name or f"column {position}" for position, name in enumerate(names, 1))
    for number, cells, size in records:
        if not isinstance(cells, list):
            yield Row(number, invalid(cells))
        elif any(cell.strip() for cell in cells[len(columns) :]):
            problem = f"the row has {len(cells)} cells, but the header has {len(columns)}"
            yield Row(number, invalid(f"{problem}; put a cell that holds {header.delimiter!r} in double quotes"))
        elif any(cell.strip() for cell in cells) and not _repeats(names, cells):
            # Many programs leave out the empty cells at the end of a row, but a single cell may be a footer.
            if len(cells) > 1:
                cells += [""] * (len(columns) - len(cells))
            fields = {column: cell for column, name, cell in zip(columns, names, cells, strict=False) if name or cell}
            yield Row(number, fields, size, is_from_table=True)


def _repeats(names: list[str], cells: list[str]) -> bool:
    """Whether a row is the header again, as in files that were joined."""
    return len(names) > 1 and names == [cell.strip() for cell in cells]


def _records(lines: Iterable[str | None], header: Header, number: int) -> Iterator[tuple[int, list[str] | str, int]]:
    """Each row's number, its cells or why it cannot be read, and its size."""
    taken: list[str] = []
    size = 0

    def limited_lines() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += byte_size(line or "")
            if line is None or size > TEXT_BYTES:
                raise too_long(f"row {number}, which may lack a closing quote,")
            taken.append(line if taken else line.lstrip(BOM))
            yield taken[-1]

    reader = csv.reader(limited_lines(), delimiter=header.delimiter, skipinitialspace=header.pads_cells, strict=True)
    while True:
        cells: list[str] | str
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = _read_stray_quotes(taken, header, number)
        yield number, cells if all(map(is_text, taken)) else undecodable("the row").message, size
        taken.clear()
        size = 0
        number += 1


def _read_stray_quotes(lines: list[str], header: Header, number: int) -> list[str] | str:
    """The cells of a row whose quotes break the rules of CSV, or why it cannot be read."""
    cure = 'Put such a cell in double quotes, and write each quote inside it as ""'
    if len(lines) > 1:
        raise invalid(f"a quote in row {number} is not closed, so the rest of the table was not read. {cure}")
    if header.delimiter == "\t":  # much TSV is written without any quoting
        return lines[0].rstrip("\r\n").split("\t")
    return f"a cell starts with a quote but does not end with one. {cure}"
