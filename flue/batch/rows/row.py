"""What the readers of all input formats share."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from flue.errors import FlueError
from flue.inputs import TEXT_BYTES, not_text

BOM = "\ufeff"


class Row(Struct, frozen=True):
    number: int
    """The line on which it starts in JSON Lines, its position in an array, or its row in a spreadsheet."""
    fields: dict[str, Any] | FlueError
    """The row's fields, or why it cannot be read."""
    size: int = 0
    is_from_table: bool = False
    """Its values are cells, which are always text."""


def whole_lines(pieces: Iterable[str]) -> Iterator[str | None]:
    """Each line with its ending. None stands for a line that is over the limit."""
    parts: list[str] = []
    size = 0
    for piece in pieces:
        size += byte_size(piece)
        if size <= TEXT_BYTES:
            parts.append(piece)
        if piece.endswith(("\n", "\r")):
            yield "".join(parts) if size <= TEXT_BYTES else None
            parts = []
            size = 0
    if size:
        yield "".join(parts) if size <= TEXT_BYTES else None


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogateescape"))


def is_text(line: str) -> bool:
    """False if the input had a NUL there, or bytes that are not UTF-8."""
    return "\0" not in line and (line.isascii() or not re.search("[\udc80-\udcff]", line))


def invalid(message: str) -> FlueError:
    return FlueError("invalid_request", message)


def undecodable(what: str) -> FlueError:
    return not_text(what, "invalid_request")


def too_long(what: str) -> FlueError:
    return invalid(f"{what} is over the limit of {TEXT_BYTES >> 20} MB; send less, or split it")
