"""A batch's input, read as it arrives and never held whole."""

import asyncio
import os
import select
import stat
from collections.abc import AsyncGenerator
from pathlib import Path

from flue._util.concurrency import in_thread
from flue.errors import FlueError
from flue.inputs import TEXT_BYTES, empty_stdin

_CHUNK = 2**14
_CHUNKS_AHEAD = 256  # so that a short pipe is read to its end, and its length known, early on


class Source:
    """A file, a pipe or a terminal; `-` is stdin."""

    def __init__(self, path: Path) -> None:
        is_stdin = str(path) == "-"
        self._name = "stdin" if is_stdin else str(path)
        try:
            self._file = open(os.dup(0) if is_stdin else path, "rb", buffering=0)  # noqa: SIM115
            status = os.fstat(self._file.fileno())
            self._size = status.st_size - self._file.tell() if stat.S_ISREG(status.st_mode) else None
        except OSError as error:
            raise self._unreadable(error) from None
        if os.path.samestat(status, os.fstat(0)):
            empty_stdin()
        self.is_terminal = self._file.isatty()
        self._bytes = self._newlines = 0
        self._ended = False

    @property
    def length(self) -> int | None:
        """How many lines there are, blank ones included: estimated for a long file, unknown for an open pipe."""
        if self._ended:
            return self._newlines
        return self._newlines * self._size // self._bytes if self._size and self._bytes else None

    async def lines(self) -> AsyncGenerator[bytes | FlueError]:
        """Each line, or why it could not be read."""
        chunks: asyncio.Queue[bytes | FlueError] = asyncio.Queue(_CHUNKS_AHEAD)
        filling, start = asyncio.create_task(self._fill(chunks)), bytearray()
        try:
            while chunk := await chunks.get():
                if isinstance(chunk, FlueError):
                    yield chunk
                    return
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield bytes(start) + end if len(start) + len(end) <= TEXT_BYTES else _too_long()
                    start.clear()
                if len(start) <= TEXT_BYTES:
                    start += rest
                await asyncio.sleep(0)  # a long stretch of ready input must not hold up the runs
        finally:
            filling.cancel()

    async def _fill(self, chunks: asyncio.Queue[bytes | FlueError]) -> None:
        open_line = False
        try:
            while chunk := await in_thread(self._read):
                self._bytes += len(chunk)
                self._newlines += chunk.count(b"\n")
                open_line = not chunk.endswith(b"\n")
                await chunks.put(chunk)
        except OSError as error:
            await chunks.put(self._unreadable(error))
            return
        self._newlines += open_line
        self._ended = True
        if open_line:
            await chunks.put(b"\n")
        await chunks.put(b"")

    def _read(self) -> bytes:
        while (chunk := self._file.read(_CHUNK)) is None:  # whoever shares the pipe made it non-blocking
            select.select([self._file], [], [])
        return chunk

    def _unreadable(self, error: OSError) -> FlueError:
        return FlueError("usage_error", f"cannot read {self._name}: {error.strerror}. Check --input")


def _too_long() -> FlueError:
    return FlueError("invalid_request", f"the line is over the limit of {TEXT_BYTES >> 20} MB; send less, or split it")
