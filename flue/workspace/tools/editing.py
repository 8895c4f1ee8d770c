"""Replacing text in a file's bytes, so that every other byte stays."""

import re

from flue.authoring.tools import ToolError
from flue.masking import MASK

_NEWLINE = re.compile(rb"\r\n|(?<!\r)\n")


def replace_text(data: bytes, old_text: str, new_text: str, replace_all: bool) -> tuple[bytes, int]:
    """The new content and the number of replacements. Any line ending matches any other."""
    old, new = _NEWLINE.split(old_text.encode()), _NEWLINE.split(new_text.encode())
    if not old_text:
        raise ToolError("old_text is empty. To make a file, use write.")
    if old == new:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")
    pattern = re.compile((rb"(?:\r\n|(?<!\r)\n)" if b"\r" in data else b"\n").join(map(re.escape, old)))
    if not (first := pattern.search(data)):
        raise ToolError(f"old_text was not found. {_advice(data, old_text)}")
    if not replace_all and pattern.search(data, first.start() + 1):
        count = max(2, sum(1 for _ in pattern.finditer(data)))
        raise ToolError(
            f"old_text was found {count} times. Add lines around it until it is unique, or set replace_all."
        )

    def rewrite(found: re.Match[bytes]) -> bytes:
        if len(new) == 1:
            return new[0]
        endings = _NEWLINE.findall(found[0]) or [_ending_near(data, found.end())]
        return b"".join(line + endings[min(index, len(endings) - 1)] for index, line in enumerate(new[:-1])) + new[-1]

    return pattern.subn(rewrite, data)


def _ending_near(data: bytes, position: int) -> bytes:
    if b"\r" not in data:
        return b"\n"
    end = found if (found := data.find(b"\n", position)) >= 0 else data.rfind(b"\n")
    return b"\r\n" if end > 0 and data[end - 1 : end] == b"\r" else b"\n"


def _advice(data: bytes, old_text: str) -> str:
    if MASK in old_text:
        return f"{MASK} stands for a secret and is not in the file. Choose text that leaves it out."
    if old_text.strip() and b"".join(old_text.encode().split()) in data.translate(None, b" \t\r\n"):
        return "It differs from the file only in white space. Read the file and copy the text exactly."
    return "Read the file again and copy the text exactly."
