"""Rows from JSON: one object on each line, indented objects one after another, or an array."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from flue._util.text import from_json, one_line
from flue.batch.rows.row import BOM, Row, byte_size, invalid, is_text, too_long, undecodable
from flue.errors import FlueError
from flue.inputs import NESTING, TEXT_BYTES, parse_json

_EXAMPLE = 'Each row is one JSON object, such as {"message": "Hi"}'


def is_object(line: str) -> bool:
    try:
        return isinstance(from_json(line.lstrip(BOM)), dict)
    except ValueError:
        return False


def read_objects(lines: Iterable[str | None], first_number: int) -> Iterator[Row]:
    """JSON Lines and indented objects.

    A streaming parser cannot go on after a mistake, so the layout tells where each object ends, and each is parsed
    alone.
    """
    unfinished: _ObjectText | None = None
    for number, line in enumerate(lines, first_number):
        if line is None:
            if unfinished:
                unfinished.add_too_long_line()
            else:
                yield Row(number, too_long("the line"))
            continue
        line = line.lstrip(BOM)  # files that were joined each bring their own
        if not line.strip():
            continue
        if unfinished and not unfinished.continues_with(line):
            yield unfinished.row()
            unfinished = None
        if unfinished:
            unfinished.add(line)
        elif line.lstrip().startswith("{") and line.rstrip().endswith(("{", "[", ",")):
            unfinished = _ObjectText(number, line)
        else:
            yield _parse(number, line)
        if unfinished and unfinished.is_closed:
            yield unfinished.row()
            unfinished = None
    if unfinished:
        yield unfinished.row()


class _ObjectText:
    """The lines of an object that is written on several."""

    def __init__(self, number: int, first_line: str) -> None:
        self.number = number
        self._indent = _indent_of(first_line)
        self._lines: list[str] = []
        self._size = 0
        self._depth = 0
        self.add(first_line)

    @property
    def is_closed(self) -> bool:
        return self._depth <= 0

    def continues_with(self, line: str) -> bool:
        """False if the line starts the next row, as it does after an object that was cut off."""
        text = line.lstrip()
        extra_indent = _indent_of(line) - self._indent
        if text.startswith("{") and len(self._lines) == 1 and line.startswith(" "):
            return extra_indent > 1  # one stray space before a line of JSON Lines is no indentation
        return extra_indent > 0 or bool(re.match(r'[\]}]|"[^"]*"\s*:', text))

    def add(self, line: str) -> None:
        self._size += byte_size(line)
        if self._size <= TEXT_BYTES:
            self._lines.append(line)
        outside_strings = re.sub(r'"(?:[^"\\]++|\\.)*+"?', "", line)
        self._depth += sum(map(outside_strings.count, "{[")) - sum(map(outside_strings.count, "}]"))

    def add_too_long_line(self) -> None:
        self._size += TEXT_BYTES

    def row(self) -> Row:
        if self._size > TEXT_BYTES:
            return Row(self.number, too_long("the object"))
        return _parse(self.number, "".join(self._lines))


def _indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parse(number: int, text: str) -> Row:
    if not is_text(text):
        return Row(number, undecodable("the line"))
    try:
        return _row(number, parse_json(text.strip(), "the line", "invalid_request"), len(text))
    except FlueError as error:
        return Row(number, invalid(f"{error.message}. {_EXAMPLE}"))


def _row(number: int, value: Any, size: int) -> Row:
    return Row(number, value if isinstance(value, dict) else invalid(f"the row is not an object. {_EXAMPLE}"), size)


def read_array(pieces: Iterable[str], name: str, line: int) -> Iterator[Row]:
    """The items of an array, and of any that follow it, as in the pages of `gh api --paginate`.

    `line` is the number of the first line. Raises FlueError at a mistake, after which nothing can be read.
    """
    import ijson  # type: ignore[import-untyped]

    events = ijson.sendable_list()
    # The faster backend, in C, garbles the text after a lone surrogate and crashes on a number of 5,000 digits.
    parser = ijson.get_backend("python").basic_parse_coro(events, multiple_values=True)
    items = _Items(ijson.ObjectBuilder)
    try:
        for part in _split_after_objects(pieces):
            data = part.encode(errors="surrogateescape")
            try:
                parser.send(data)
            finally:  # the items before a mistake are whole
                yield from items.build(events, len(data))
            line += part.endswith("\n")
        parser.close()
        yield from items.build(events, 0)
    except (ijson.JSONError, ValueError) as error:
        if not is_text(part):
            raise undecodable(f"line {line} of {name}") from None
        problem = f"the array in {name} is not valid JSON at line {line} ({one_line(str(error), 100)})"
        raise invalid(f"{problem}, so the rest of it was not read. Correct it") from None
    finally:
        with suppress(ijson.JSONError, ValueError):  # the parser complains if it is left in the middle of the array
            parser.close()


def _split_after_objects(pieces: Iterable[str]) -> Iterator[str]:
    """The parser lets go of the text that it has read only when a part ends between two tokens."""
    for piece in pieces:
        yield from filter(None, re.split(r"(?<=\})(?=\s*[,\]])", piece, maxsplit=8))


class _Items:
    """Builds an array's items from the parser's events, within the limits on size and nesting."""

    def __init__(self, new_builder: Any) -> None:
        self._new_builder = new_builder
        self._builder = new_builder()
        self._is_in_array = False
        self._count = 0
        self._depth = 0
        self._size = 0

    def build(self, events: list[tuple[str, Any]], size: int) -> Iterator[Row]:
        """Take the events that `size` more bytes of input have given."""
        self._size += size
        for event, value in events:
            if self._depth == 0 and event == ("end_array" if self._is_in_array else "start_array"):
                self._is_in_array = not self._is_in_array
                continue
            self._depth += event.startswith("start_") - event.startswith("end_")
            if self._depth > NESTING:
                raise invalid(f"item {self._count + 1} is nested more than {NESTING} levels deep; flatten it")
            self._builder.event(event, float(value) if isinstance(value, Decimal) else value)
            if self._depth == 0:
                self._count += 1
                yield _row(self._count, self._builder.value, self._size)
                self._builder = self._new_builder()
                self._size = 0
        events.clear()
        if self._size > TEXT_BYTES:
            raise too_long(f"item {self._count + 1}")
