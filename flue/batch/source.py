"""A batch's input as text, read as it arrives and never held whole."""

import io
import os
import queue
import re
import select
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from flue._util.text import incremental_decoder
from flue.errors import FlueError
from flue.inputs import empty_stdin, not_text

_CHUNK = 2**16
_CHUNKS_AHEAD = 64  # so that a short pipe is read to its end, and its length known, early on


class Source:
    """A file, a pipe or a terminal; `-` is stdin."""

    def __init__(self, path: Path) -> None:
        is_stdin = str(path) == "-"
        self.name = "stdin" if is_stdin else str(path)
        try:
            self._file = open(os.dup(0) if is_stdin else path, "rb", buffering=0)  # noqa: SIM115
            status = os.fstat(self._file.fileno())
            self._size = status.st_size - self._file.tell() if stat.S_ISREG(status.st_mode) else None
        except OSError as error:
            raise self._unreadable(error) from None
        if os.path.samestat(status, os.fstat(0)):
            empty_stdin()
        self.is_terminal = self._file.isatty()
        self.lines_taken = 0
        """How many lines `pieces` has given."""
        self._bytes_read = 0
        self._lines_read = 0
        self._ended = False

    @property
    def length(self) -> int | None:
        """How many lines there are, blank ones included: estimated for a long file, unknown for an open pipe."""
        if self._ended:
            return self._lines_read
        return self._lines_read * self._size // self._bytes_read if self._size and self._bytes_read else None

    def pieces(self) -> Iterator[str]:
        """The text in pieces, none of which goes past the end of a line. This blocks, so call it on a thread.

        A byte that is not UTF-8 becomes a lone surrogate, so that only the row that holds it has to fail.
        """
        chunks: queue.Queue[str | FlueError | None] = queue.Queue(_CHUNKS_AHEAD)
        threading.Thread(target=self._read_ahead, args=(chunks,), name="flue-input", daemon=True).start()
        while (chunk := chunks.get()) is not None:
            if isinstance(chunk, FlueError):
                raise chunk
            for piece in re.findall(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", chunk):
                self.lines_taken += piece.endswith("\n")
                yield piece

    def _read_ahead(self, chunks: queue.Queue[str | FlueError | None]) -> None:
        # The outer decoder keeps a CR back until it knows whether an LF follows.
        decoder = io.IncrementalNewlineDecoder(incremental_decoder("surrogateescape"), translate=False)
        is_line_open = False
        try:
            while data := self._read():
                self._bytes_read += len(data)
                text = decoder.decode(data)
                self._lines_read += text.count("\n")
                is_line_open = not text.endswith("\n")
                chunks.put(text)
            chunks.put(decoder.decode(b"", final=True))
        except OSError as error:
            chunks.put(self._unreadable(error))
        except UnicodeDecodeError:  # broken UTF-16, whose bytes cannot be escaped
            chunks.put(not_text(self.name, "usage_error"))
        self._file.close()
        self._lines_read += is_line_open
        self._ended = True
        chunks.put(None)

    def _read(self) -> bytes:
        while (data := self._file.read(_CHUNK)) is None:  # another process that has the pipe made it non-blocking
            select.select([self._file], [], [])
        return data

    def _unreadable(self, error: OSError) -> FlueError:
        return FlueError("usage_error", f"cannot read {self.name}: {error.strerror}. Check --input")
