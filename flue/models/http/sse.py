"""Server-sent events, as the WHATWG standard defines them."""

import codecs

from flue._util.text import to_json
from flue.models.failures import ProviderError

EVENT_BYTES = 32 * 2**20

_PINGS = (b"ping", b"pong", b"keepalive", b"keep-alive", b"keep_alive", b"heartbeat")
_NAMES_OF_CONTENT = (b"message", b"content_block", b"response.")


class EventParser:
    """Gives the data of each event. The name is not needed, since every protocol repeats it in the data."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []
        self._name = b""
        self._pending_size = 0
        self._after_cr = False
        self._at_start = True

    def feed(self, received: bytes) -> list[bytes]:
        """The data of each event that `received` completes, which is empty for a ping. Feed empty bytes at the end."""
        events = []
        data = self._data
        lines = self._lines(received)
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line:
                if data:
                    events.append(_content(self._name, b"\n".join(data).strip()))
                    data.clear()
                self._name = b""
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # older llama.cpp servers use this nonstandard field
                data.append(b'{"error":%b}' % line[6:])
        if events or (lines and not data):
            self._pending_size = len(self._unfinished_line[-1])
        else:
            self._pending_size += len(received)
        if self._pending_size > EVENT_BYTES:
            raise ProviderError(f"the provider sent one event of over {EVENT_BYTES >> 20} MB; check its base URL")
        return events

    def _lines(self, received: bytes) -> list[bytes]:
        """The lines that `received` completes. A line ends in CR, LF or both."""
        if not received:
            received = b"\n\n"  # unlike the standard, keep a last event that lacks its blank line, as some servers' do
        elif self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        lines = received.splitlines()
        rest = lines.pop() if lines and received[-1] not in b"\r\n" else b""
        if lines:
            lines[0] = b"".join([*self._unfinished_line, lines[0]])
            self._unfinished_line = []
            if self._at_start:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
                self._at_start = False
        self._unfinished_line.append(rest)
        return lines


def _content(name: bytes, data: bytes) -> bytes:
    """The data that a reader should see. Data that is damaged is passed on, so that the turn fails."""
    if data.startswith(b"{") and name != b"ping":
        return data
    if name == b"error":
        return to_json({"error": data.decode(errors="replace") or "the provider gave no reason"})
    if data == b"[DONE]":
        return data
    is_foreign = name and not name.startswith(_NAMES_OF_CONTENT)
    return b"" if is_foreign or data.strip(b'"[]: ').lower() in _PINGS else data
