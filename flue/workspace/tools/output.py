"""Cutting what a tool found to a size that is worth its tokens."""

from collections.abc import Sequence

from flue.workspace.tools.reading import PAGE_BYTES

OUTPUT_BYTES = 10_000

_START_BYTES = 3000
_END_BYTES = 6800  # more than the start, because a command's verdict is at the end
_LINE_SEARCH = 500


def start_and_end(output: str, advice: str) -> str:
    """Cut out the middle of a long `output`, at line ends if there are any nearby."""
    data = output.encode()
    start = data[:_START_BYTES]
    end = data[-_END_BYTES:]
    if (last_break := start.rfind(b"\n", -_LINE_SEARCH)) >= 0:
        start = start[:last_break]
    end = end[end.find(b"\n", 0, _LINE_SEARCH) + 1 :]
    cut_line = start.count(b"\n") + 1
    # A replay compares text around `[truncated: ...]` loosely, since a cut moves with the length of paths.
    note = f"[truncated: the middle of {len(data):,} bytes is left out. {advice} (the cut is at line {cut_line})]"
    return f"{start.decode(errors='ignore')}\n{note}\n{end.decode(errors='ignore')}"


def listing(
    items: Sequence[str],
    limit: int,
    things: str,
    room: int = PAGE_BYTES,
    *,
    has_more: bool = False,
    advice: str = "Narrow the pattern or the path.",
) -> str:
    """The first `limit` items that fit in `room` bytes, and a note if there are more."""
    shown = []
    size = 0
    for item in items[:limit]:
        size += len(item.encode()) + 1
        if size > room:
            break
        shown.append(item)
    if has_more or len(shown) < len(items):
        shown.append(f"[truncated at {len(shown):,} {things}; there are more. {advice}]")
    return "\n".join(shown) or f"No {things} found."
