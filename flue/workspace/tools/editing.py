"""Changing a file's bytes, so that what the model did not mean to change stays."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence

from msgspec import Struct

from flue._util.redaction import MASK
from flue._util.text import fix_surrogates
from flue.authoring.tools import ToolError
from flue.workspace.tools.reading import NOT_UTF8, is_utf8

_NEWLINE = re.compile(rb"\r\n|(?<!\r)\n")


class Replacement(Struct, frozen=True, forbid_unknown_fields=True):
    old_text: str
    new_text: str
    replace_all: bool = False


def replace_each(data: bytes, replacements: Sequence[Replacement]) -> tuple[bytes, int]:
    """Apply each replacement to the result of the one before. Gives the new content and how many places changed."""
    total = 0
    for number, replacement in enumerate(replacements, 1):
        old_text = fix_surrogates(replacement.old_text)
        new_text = fix_surrogates(replacement.new_text)
        try:
            data, count = replace_text(data, old_text, new_text, replacement.replace_all)
        except ToolError as error:
            if len(replacements) == 1:
                raise
            raise ToolError(f"Nothing was changed. In edit {number} of {len(replacements)}: {error}") from None
        total += count
    return data, total


def replace_whole(data: bytes, text: str) -> bytes:
    """A byte order mark stays, because `read` does not show it."""
    _refuse_other_encoding(data, text)
    return BOM_UTF8 + text.encode().removeprefix(BOM_UTF8) if data.startswith(BOM_UTF8) else text.encode()


def replace_text(data: bytes, old_text: str, new_text: str, replace_all: bool) -> tuple[bytes, int]:
    """The new content and the number of replacements. Any line ending matches any other."""
    old = _NEWLINE.split(old_text.encode())
    new = _NEWLINE.split(new_text.encode())
    if not old_text:
        raise ToolError("old_text is empty. To make a file, use write.")
    if old == new:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")
    any_ending = rb"(?:\r\n|(?<!\r)\n)" if b"\r" in data else b"\n"
    pattern = re.compile(any_ending.join(map(re.escape, old)))
    if not (first := pattern.search(data)):
        _refuse_other_encoding(data, old_text)
        raise ToolError(f"old_text was not found. {_advice(data, old_text)}")
    if not replace_all and pattern.search(data, first.start() + 1):
        count = max(2, sum(1 for _ in pattern.finditer(data)))
        raise ToolError(
            f"old_text was found {count} times. Add lines around it until it is unique, or set replace_all."
        )
    if old_text.isascii():  # else the match has shown that UTF-8 is in use here
        _refuse_other_encoding(data, new_text)
    line_end = -1
    last_end = data.rfind(b"\n")

    def ending_near(position: int) -> bytes:
        nonlocal line_end
        if line_end < (start := min(position, last_end)):  # one search for all the matches in a line
            line_end = data.find(b"\n", start)
        return b"\r\n" if line_end > 0 and data.startswith(b"\r", line_end - 1) else b"\n"

    def rewrite(found: re.Match[bytes]) -> bytes:
        if len(new) == 1:
            return new[0]
        endings = _NEWLINE.findall(found[0]) or [ending_near(found.end())]
        return b"".join(line + endings[min(index, len(endings) - 1)] for index, line in enumerate(new[:-1])) + new[-1]

    return pattern.subn(rewrite, data)


def _refuse_other_encoding(data: bytes, text: str) -> None:
    if not text.isascii() and not is_utf8(data):
        raise ToolError(f"Nothing was done. {NOT_UTF8}")


def _advice(data: bytes, old_text: str) -> str:
    if MASK in old_text:
        return f"{MASK} stands for a secret and is not in the file. Choose text that leaves it out."
    if all(re.match(r"\d+\t", line) for line in old_text.splitlines()):
        return "Leave out the number and the tab that read puts before each line."
    if old_text.strip() and b"".join(old_text.encode().split()) in data.translate(None, b" \t\r\n"):
        return "It differs from the file only in white space. Read the file and copy the text exactly."
    return "Read the file again and copy the text exactly."
