"""One page of a file of any size."""

from collections.abc import Collection
from typing import BinaryIO

from flue._util.redaction import MASK, mask
from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.messages import IMAGE_BYTES, Image, image_type

PAGE_LINES = 2000
PAGE_BYTES = 49_000  # leaves room for a note under the cap on every tool result
NOT_UTF8 = "The file is not UTF-8, so some bytes show as \ufffd. Edit it with ASCII text only, or use bash."

_CHUNK = 2**20
_READ_AHEAD = 2 * PAGE_BYTES  # more than a page, so that a secret at the end of the page is seen whole
_SECRET_LENGTH = 1024
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def read_page(
    file: BinaryIO, name: str, offset: int, limit: int, *, numbered: bool, room: int = PAGE_BYTES
) -> str | Image:
    """At most `limit` lines and `room` bytes from line `offset` on, and a note on how to go on."""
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
    skipped = _go_to_line(file, offset)
    data = file.read(_READ_AHEAD)
    if not data:
        raise ToolError(f"offset {offset} is past the end: {name} has {skipped} lines.")
    at_end = not file.read(1)
    *whole_lines, rest = _masked_lines(data.decode("utf-8-sig", "replace"))
    lines = [f"{line}\n" for line in whole_lines]
    if at_end and (rest or not lines):
        lines.append(rest)

    page: list[str] = []
    size = 0
    for number, line in enumerate(lines[: min(limit, PAGE_LINES)], offset):
        shown = f"{number}\t{line}" if numbered else line
        size += len(shown.encode())
        if size > room:
            break
        page.append(shown)
    if not page:
        # Masking may have pulled the end of what was read, and half a secret there, into the page.
        first = lines[0] if lines else rest[:-_SECRET_LENGTH]
        start = (f"{offset}\t{first}" if numbered else first).encode()[:room].decode(errors="ignore")
        return f"{start}\n[Line {offset} is truncated; bash can show the rest. Go on with offset={offset + 1}.]"

    text = "".join(page)
    if len(page) < len(lines) or not at_end:
        after = offset + len(page)
        text += f"[Lines {offset}-{after - 1} are shown. Go on with offset={after}.]"
    if "\ufffd" in text and not is_utf8(b"\n".join(data.split(b"\n")[: len(page)])):
        text += f"\n[{NOT_UTF8}]"
    return text


def read_lines(file: BinaryIO, numbers: Collection[int]) -> dict[int, str]:
    """The lines with these numbers, where the file has them. A very long line is cut."""
    found = {}
    current = min(numbers)
    last = max(numbers)
    _go_to_line(file, current)
    while current <= last and (line := file.readline(_READ_AHEAD)):
        if current in numbers and current not in found:
            found[current] = line.decode("utf-8-sig", "replace").rstrip("\r\n")
        current += line.endswith(b"\n")
    return found


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _masked_lines(text: str) -> list[str]:
    """Mask `text` before it is cut or numbered, which could hide a secret from the mask. No line is lost."""
    masked = mask(text).split("\n")
    if len(masked) == text.count("\n") + 1:
        return masked
    untouched = set(masked)  # a secret spans several lines, which have become one
    return [line if line in untouched else MASK for line in map(mask, text.split("\n"))]


def _go_to_line(file: BinaryIO, number: int) -> int:
    """Seek to the start of line `number`, or else to the end. Gives the number of lines before that place."""
    file.seek(0)
    passed = 0
    within_line = False
    while passed < number - 1 and (chunk := file.read(_CHUNK)):
        count = chunk.count(b"\n")
        if passed + count >= number - 1:
            beyond = chunk.split(b"\n", number - 1 - passed)[-1]
            file.seek(-len(beyond), 1)
            return number - 1
        passed += count
        within_line = not chunk.endswith(b"\n")
    return passed + within_line
