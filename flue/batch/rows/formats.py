"""Tells the input's format from its first lines, reading no further ahead than that takes."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from flue._util.text import one_line
from flue.batch.rows import json_rows, table
from flue.batch.rows.row import BOM, Row, invalid, is_text, undecodable, whole_lines
from flue.batch.rows.template import Template
from flue.errors import FlueError

MEANINGFUL_COLUMNS = ("message", "id", "key", "expected")

_LINES_SEARCHED = 50
_CHARACTERS_SEARCHED = 2**20
_WORKBOOK_SIGNATURES = ("PK\x03\x04", "\udcd0\udccf\x11")  # of .xlsx and .ods, and of .xls


def read_rows(pieces: Iterator[str], name: str, template: Template | None) -> Iterator[Row]:
    """Raises FlueError if the input, or the rest of it, cannot be read."""
    blank_lines, start = _skip_blank_lines(pieces)
    pieces = chain([start], pieces)
    opening = start.lstrip(" \t")
    if not opening.strip():
        return iter(())
    if opening.startswith(_WORKBOOK_SIGNATURES):
        raise invalid(f"{name} is a workbook or an archive, not text; save the sheet as CSV (UTF-8)")
    if re.match(r"\[[ \t]*[{\]\r\n]", opening):
        return json_rows.read_array(pieces, name, blank_lines + 1)
    if opening.startswith("{"):
        return json_rows.read_objects(whole_lines(pieces), blank_lines + 1)
    return _read_table_or_lines(whole_lines(pieces), blank_lines, name, template)


def _skip_blank_lines(pieces: Iterator[str]) -> tuple[int, str]:
    """How many lines are blank, and the start of the next one, to its second visible character at least."""
    blank_lines = 0
    start = ""
    for piece in pieces:
        start = (start + piece).lstrip(BOM)
        visible = start.strip()
        is_whole_line = piece.endswith(("\n", "\r"))
        if is_whole_line and not visible:
            blank_lines += 1
            start = ""
        elif is_whole_line or len(visible) > 1 or len(start) > _CHARACTERS_SEARCHED:
            break
    return blank_lines, start


def _read_table_or_lines(
    lines: Iterator[str | None], blank_lines: int, name: str, template: Template | None
) -> Iterator[Row]:
    """The first line may be a table's header, a title above the header, or a broken line of JSON Lines."""
    columns = _Columns(name, template)
    head: list[str | None] = []
    texts: list[str] = []
    for line in islice(lines, _LINES_SEARCHED):
        head.append(line)
        texts.append(line or "\n")
        if json_rows.is_object(texts[-1]):
            return json_rows.read_objects(chain(head, lines), blank_lines + 1)
        if texts[-1].strip() == "[" or sum(map(len, texts)) > _CHARACTERS_SEARCHED:
            break
        if header := table.last_row_as_header(texts, columns.are_enough):
            number = blank_lines + len(header.rows_above) + 1
            if not header.is_certain:
                raise invalid(f"the header of {name} seems to be in row {number}; remove the title rows above it")
            return table.read_table(chain(head[header.lines_above :], lines), header, number, columns.check_distinct)
    if not is_text(texts[0]):
        raise undecodable(name)
    raise columns.not_found(texts[0])


class _Columns:
    """The columns that a table must have."""

    def __init__(self, input_name: str, template: Template | None) -> None:
        self._input_name = input_name
        self._template = template

    def are_enough(self, names: list[str]) -> bool:
        if self._template:
            return not self._template.missing_from(names)
        return "message" in map(str.casefold, names)

    def check_distinct(self, names: list[str]) -> None:
        """Other columns may share a name, but of two that are used nobody could tell which was meant."""
        folded = [name.casefold() for name in names]
        if self._template:
            repeated = [name for name in self._template.names if names.count(name) > 1]
            repeated += ["expected"] * (folded.count("expected") > 1)
        else:
            repeated = [name for name in MEANINGFUL_COLUMNS if folded.count(name) > 1]
        if repeated:
            raise invalid(f"{self._input_name} has more than one column named {repeated[0]!r}; rename the others")

    def not_found(self, first_line: str) -> FlueError:
        header = table.last_row_as_header([first_line[:_CHARACTERS_SEARCHED]], lambda names: True)
        names = header.names if header else []
        if self._template:
            return missing_field(self._template.missing_from(names)[0], names, f"the first row of {self._input_name}")
        return invalid(
            f"{self._input_name} is not JSON Lines, JSON objects, a JSON array of objects, or CSV or TSV with a column"
            f" named `message`: its first row has {_listed(names)}. Name a column so, or build each message from the"
            ' columns, as in -m "{title}: {body}"'
        )


def missing_field(name: str, fields: list[str], row: str) -> FlueError:
    return invalid(
        f"the template names {{{name}}}, but {row} has only {_listed(fields)}. Use one of those, or write {{{{ and }}}}"
        " for a brace"
    )


def _listed(names: list[str]) -> str:
    return one_line(", ".join(map(repr, names)), 300) or "no fields"
