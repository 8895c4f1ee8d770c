"""Server-sent events. Every protocol that flue speaks puts all it has to say in the `data` lines."""

from flue.models.failures import ProviderError

EVENT_BYTES = 32 * 2**20


class EventParser:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._pending_size = 0
        self._after_cr = False

    def feed(self, received: bytes) -> list[bytes]:
        """The data of each event that `received` completes. Empty bytes mean the end of the stream."""
        if not received:
            received = b"\n\n"
        elif self._after_cr:
            received = received.removeprefix(b"\n")
        self._after_cr = received.endswith(b"\r")
        lines = received.splitlines()
        rest = lines.pop() if lines and received[-1] not in b"\r\n" else b""
        if lines:
            lines[0], self._partial = b"".join([*self._partial, lines[0]]), []
        self._partial.append(rest)
        events, data = [], self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif line.startswith(b"error:"):  # a field of older llama.cpp servers' own
                data.append(b'{"error":%b}' % line[6:])
            elif data and not line:
                events.append(b"\n".join(data).strip())
                data.clear()
        self._pending_size = len(rest) if events or (lines and not data) else self._pending_size + len(received)
        if self._pending_size > EVENT_BYTES:
            raise ProviderError(f"the provider sent one event of over {EVENT_BYTES >> 20} MB; check its base URL")
        return events
