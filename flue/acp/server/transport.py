"""The protocol's messages on stdin and stdout."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from typing import Any, BinaryIO

from acp import RequestError

from flue._util.concurrency import in_thread
from flue._util.stdio import LINE_BYTES
from flue._util.text import from_json, json_copy, to_json
from flue.inputs import empty_stdin


def take_stdin() -> BinaryIO:
    """Keep stdin for the protocol. Tools and their child processes find an empty one."""
    private = fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, 3)
    empty_stdin()
    return open(private, "rb")


class StdioTransport:
    """A transport for the SDK. Messages are written at once, so that updates always precede their prompt's answer."""

    def __init__(self, source: BinaryIO, write: Callable[[str], object]) -> None:
        self._source = source
        self._write = write
        self.hung_up = False

    def post(self, message: dict[str, Any]) -> None:
        self._write(to_json({"jsonrpc": "2.0", **message}).decode() + "\n")

    async def send(self, message: dict[str, Any]) -> None:
        self.post(message)

    async def receive(self) -> dict[str, Any] | None:
        while line := await in_thread(self._read_line):
            if not line.strip():
                continue
            try:
                return _decoded(line)
            except RequestError as error:
                self.post({"id": None, "error": error.to_error_obj()})
        self.hung_up = True
        await asyncio.sleep(0.05)  # a quick request, piped in just before the end, still gets its answer
        return None

    async def close(self) -> None:
        pass

    def _read_line(self) -> bytes:
        os.set_blocking(self._source.fileno(), True)
        line = self._source.readline(LINE_BYTES + 1)
        rest = line
        while len(rest) > LINE_BYTES and not rest.endswith(b"\n"):  # skip the rest of a line that is too long
            rest = self._source.readline(LINE_BYTES + 1)
        return line


def _decoded(line: bytes) -> dict[str, Any]:
    if len(line) > LINE_BYTES:
        raise RequestError.invalid_request({"details": f"the message is over the limit of {LINE_BYTES >> 20} MB"})
    try:
        message: dict[str, Any] = from_json(line, dict[str, Any])
    except ValueError as error:
        raise RequestError.parse_error({"details": str(error)}) from None
    if b"\\ud" in line.lower():  # maybe half a surrogate pair, which the copy replaces
        message = json_copy(message)
    return message
