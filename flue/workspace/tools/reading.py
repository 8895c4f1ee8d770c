"""One page of a file of any size."""

from typing import BinaryIO

from flue._util.redaction import mask
from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.messages import IMAGE_BYTES, Image, image_type

PAGE_LINES = 2000
PAGE_BYTES = 49_000  # leaves room for a note under the cap on every tool result
NOT_UTF8 = "The file is not UTF-8, so some bytes show as \ufffd. Edit it with ASCII text only, or use bash."

_CHUNK = 2**20
_SECRET_LENGTH = 1024
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def read_page(file: BinaryIO, name: str, offset: int, limit: int) -> str | Image:
    head = file.read(8192)
    if image_type(head) or name.lower().endswith(_IMAGES):
        try:
            return Image.from_bytes(head + file.read(IMAGE_BYTES), name)
        except FlueError as error:
            raise ToolError(error.message) from None
    if b"\0" in head:
        raise ToolError(f"{name} is binary or UTF-16, not UTF-8 text. Look at it with bash.")
    if not head:
        return "[The file is empty.]"
    total = _go_to_line(file, offset)
    # Whole lines are masked before any is cut, so that no part of a secret is left.
    lines: list[str] = []
    size, note = 0, ""
    while len(lines) < min(limit, PAGE_LINES) and (raw := file.readline(2 * PAGE_BYTES)):
        line = mask(raw.decode("utf-8-sig", "replace"))
        if (size := size + len(line.encode())) > PAGE_BYTES or len(raw) == 2 * PAGE_BYTES:
            if lines:
                return _page(lines, offset) + note
            # Masking may have pulled the end of what was read, and half a secret there, into the page.
            start = line[:-_SECRET_LENGTH].encode()[:PAGE_BYTES].decode(errors="ignore")
            return f"{start}\n[Line {offset} is truncated; bash can show the rest. Go on with offset={offset + 1}.]"
        lines.append(line)
        if not is_utf8(raw):
            note = f"\n[{NOT_UTF8}]"
    if not lines:
        raise ToolError(f"offset {offset} is past the end: {name} has {total} lines.")
    return (_page(lines, offset) if file.read(1) else "".join(lines)) + note


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _page(lines: list[str], offset: int) -> str:
    after = offset + len(lines)
    return f"{''.join(lines)}[Lines {offset}-{after - 1} are shown. Go on with offset={after}.]"


def _go_to_line(file: BinaryIO, number: int) -> int:
    """Gives the number of lines passed."""
    file.seek(0)
    passed, unfinished = 0, False
    while passed < number - 1 and (chunk := file.read(_CHUNK)):
        if passed + (count := chunk.count(b"\n")) >= number - 1:
            file.seek(-len(chunk.split(b"\n", number - 1 - passed)[-1]), 1)
            return number - 1
        passed, unfinished = passed + count, not chunk.endswith(b"\n")
    return passed + unfinished
