"""Rows from CSV and TSV."""

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from flue._util.tabular import distinct
from flue.batch.rows.row import BOM, Row, byte_size, invalid, is_text, too_long, undecodable
from flue.errors import FlueError
from flue.inputs import TEXT_BYTES

_DELIMITERS = ("\t", ",", ";", "|")
"""A table of one column counts as TSV, so that a comma in it is part of the text."""
_MOST_PIECES = 100
"""How many short rows are held back while they may still turn out to be the pieces of one row."""
_SPLIT_ROW = (
    "the row may be a footer, or part of a neighbouring row that has a line break inside a cell. Put such a cell in"
    " double quotes, or give every row as many cells as the header"
)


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
        """Whether the rows above can only be a title. If not, this row may be data that looks like a header."""
        most_cells = max((sum(bool(cell.strip()) for cell in row) for row in self.rows_above), default=0)
        return most_cells == 0 or (most_cells == 1 and len(self.names) > 1)


class _Record(NamedTuple):
    """A row as the CSV parser gives it."""

    number: int
    cells: list[str]
    size: int
    problem: str = ""
    """Why the row cannot be used."""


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
    """`lines` start with the header's. Raises FlueError at a mistake that hides where the later rows begin."""
    records = _records(lines, header, header_number)
    first = next(records)
    if first.problem:
        raise invalid(f"the header cannot be read: {first.problem}")
    names = [cell.strip() for cell in first.cells]
    check_columns(names)
    columns = distinct(name or f"column {position}" for position, name in enumerate(names, 1))
    filled = (record for record in records if record.problem or _holds_data(record.cells, names))
    has_seen_delimiter = False
    for number, cells, size, problem in _mark_split_rows(filled, len(columns)):
        if any(cell.strip() for cell in cells[len(columns) :]):
            problem = f"the row has {len(cells)} cells, but the header has {len(columns)}"
            problem += f"; put a cell that holds {header.delimiter!r} in double quotes"
        elif len(cells) == 1 and len(columns) > 1 and has_seen_delimiter:
            problem = _SPLIT_ROW
        if problem:
            yield Row(number, invalid(problem))
            continue
        if len(cells) > 1:
            has_seen_delimiter = True
            cells += [""] * (len(columns) - len(cells))  # many programs leave out the empty cells at the end of a row
        fields = {column: cell for column, name, cell in zip(columns, names, cells, strict=False) if name or cell}
        yield Row(number, fields, size, is_from_table=True)


def _mark_split_rows(records: Iterator[_Record], width: int) -> Iterator[_Record]:
    """A line break outside quotes splits a row into short rows that together have the delimiters of one full row."""
    held: list[_Record] = []

    def spare_delimiters() -> int:
        return sum(len(record.cells) - 1 for record in held) - (width - 1)

    try:
        for record in records:
            if record.problem:
                yield from (*held, record)
                held.clear()
                continue
            held.append(record)
            while held and (spare_delimiters() > 0 or len(held) > _MOST_PIECES):
                yield held.pop(0)
            if spare_delimiters() == 0:
                yield from held if len(held) == 1 else (piece._replace(problem=_SPLIT_ROW) for piece in held)
                held.clear()
    except FlueError:
        yield from held
        raise
    yield from held


def _holds_data(cells: list[str], names: list[str]) -> bool:
    """False for an empty row, and for the header again, as in files that were joined."""
    stripped = [cell.strip() for cell in cells]
    return any(stripped) and (len(names) == 1 or stripped != names)


def _records(lines: Iterable[str | None], header: Header, number: int) -> Iterator[_Record]:
    """The table's rows, numbered from `number` on."""
    row_lines: list[str] = []
    size = 0

    def limited_lines() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += byte_size(line or "")
            if line is None or size > TEXT_BYTES:
                raise too_long(f"row {number}, which may lack a closing quote,")
            row_lines.append(line if row_lines else line.lstrip(BOM))
            yield row_lines[-1]

    reader = csv.reader(limited_lines(), delimiter=header.delimiter, skipinitialspace=header.pads_cells, strict=True)
    while True:
        cells: list[str] | str
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = _read_stray_quotes(row_lines, header, number)
        if not all(map(is_text, row_lines)):
            cells = undecodable("the row").message
        yield _Record(number, cells, size) if isinstance(cells, list) else _Record(number, [], size, problem=cells)
        row_lines.clear()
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
