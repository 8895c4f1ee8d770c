"""Fitting text to a terminal's columns, and keeping it harmless in a CI log."""

import re
from collections.abc import Sequence

from flue._util.text import one_line

_NARROW = re.compile(r"[ -~·»…│┊●◆■✓✗⊘↻]*")
_PIECE = r"\n| +|[^ \n]+"


def defuse(text: str) -> str:
    """Break up the commands that GitHub's and Azure's runners obey anywhere in a line."""
    return text.replace("##[", "## [").replace("##vso[", "## vso[")


def columns(text: str) -> int:
    """The width of `text` on a terminal, where a Chinese character or an emoji takes two columns."""
    if _NARROW.fullmatch(text):  # spares most runs the import
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, width: int) -> str:
    """The start of the line `text`, with an ellipsis if there is more."""
    text = text[: width * 4].expandtabs(4)
    if columns(text) <= width:
        return text
    return _split_at(text, width - 1)[0] + "…"


def brief(text: str, width: int) -> str:
    """The start of `text` as one line."""
    return cut(one_line(text, width), width)


def pack(facts: Sequence[str], separator: str, width: int) -> list[str]:
    """Join `facts` into as few lines as fit, without breaking one that fits on a line of its own."""
    lines: list[str] = []
    for fact in facts:
        if lines and columns(lines[-1] + separator + fact) <= width:
            lines[-1] += separator + fact
        else:
            lines += Wrapper(width).feed(fact).split("\n")
    return lines


class Wrapper:
    """Breaks text between words as it arrives. Each piece must end with a whole word."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._column = 0

    def feed(self, text: str) -> str:
        return "".join(map(self._place, re.findall(_PIECE, text.replace("\t", "    "))))

    def _place(self, piece: str) -> str:
        if piece == "\n":
            self._column = 0
            return piece
        size = columns(piece)
        if self._column + size <= self._width:
            self._column += size
            return piece
        if piece.isspace():
            self._column = self._width
            return ""
        if size <= self._width or "://" in piece:  # a link must stay whole to be of use
            start = "\n" if self._column else ""
            self._column = size
            return start + piece
        first, rest = _split_at(piece, self._width - self._column)
        lines = [first]
        position = 0
        while position < len(rest):
            lines.append(_split_at(rest[position : position + self._width], self._width)[0])
            position += len(lines[-1])
        self._column = columns(lines[-1])
        return "\n".join(lines)


def _split_at(text: str, width: int) -> tuple[str, str]:
    """The longest start of `text` that fits in `width` columns, and the rest."""
    length = max(width, 0)
    while length and (excess := columns(text[:length]) - width) > 0:
        length -= (excess + 1) // 2
    return text[:length], text[length:]
