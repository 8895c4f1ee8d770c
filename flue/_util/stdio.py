"""A child process that speaks JSON-RPC, a message per line: an MCP server or an ACP harness."""

import asyncio
import itertools
import json
import re
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from flue._util import processes
from flue._util.redaction import mask
from flue._util.text import from_json, one_line, to_json

LINE_BYTES = 64 * 2**20
_TAIL_BYTES = 2000
_NOISE_SHOWN = 5
_STARTS_TRIED = 10
_LINGER = 0.1


class Peer:
    """`send`, `receive` and `close` make it a transport for the ACP SDK."""

    def __init__(self, process: asyncio.subprocess.Process, on_noise: Callable[[str], object]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process, self._stdin, self._on_noise = process, process.stdin, on_noise
        self.ended = asyncio.Event()
        """Set once no more messages can come."""
        self._inbox: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._tail, self._noise, self._overflowed = b"", 0, False
        self._answered: deque[dict[str, Any]] = deque(maxlen=20)
        self._readers = [
            asyncio.create_task(self._read(process.stdout)),
            asyncio.create_task(self._drain(process.stderr)),
        ]
        self._watcher = asyncio.create_task(self._watch())

    async def send(self, message: dict[str, Any]) -> None:
        """A child that no longer listens is reported by `receive`, once its last words are in."""
        if "method" not in message:
            self._answered.append(message)
        if not self._stdin.is_closing():
            self._stdin.write(to_json(message) + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        """The next message, or None once the child has gone."""
        if (message := await self._inbox.get()) is None:
            self._inbox.put_nowait(None)
        return message

    async def close(self) -> None:
        self._stdin.close()

    def explain(self, problem: str) -> str:
        """`problem`, with how the child ended and the last of its stderr."""
        if self._overflowed:
            problem += f" (it sent a message of over {LINE_BYTES >> 20} MB)"
        elif status := self.process.returncode:
            problem += f" (exit status {status})" if status > 0 else f" (killed by signal {-status})"
        tail = self._tail.decode(errors="replace")
        if len(self._tail) == _TAIL_BYTES:
            tail = tail.partition(" ")[2]  # half a secret would escape masking
        return f"{problem}. Its stderr ended with:\n{tail.strip()}" if tail.strip() else problem

    async def _read(self, stdout: asyncio.StreamReader) -> None:
        try:
            async for line in stdout:
                self._take(line)
        except ValueError:
            self._overflowed = True

    def _take(self, line: bytes) -> None:
        noise, message = _split(line)
        if message and not (noise.strip() and message in self._answered):  # a log of what we sent
            self._inbox.put_nowait(message)
        if noise.strip():
            self._noise += 1
            if self._noise <= _NOISE_SHOWN:
                self._on_noise(one_line(mask(noise), 200))

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(2**16):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    async def _watch(self) -> None:
        # A grandchild may hold the pipes open, so their end is not the only sign.
        while self.process.returncode is None and not self._readers[0].done():
            await asyncio.wait(self._readers[:1], timeout=_LINGER)
        exited = asyncio.create_task(self.process.wait())
        try:
            await asyncio.wait([exited, *self._readers], timeout=_LINGER)
        finally:
            exited.cancel()
        self.ended.set()
        self._inbox.put_nowait(None)

    def _stop(self) -> None:
        for task in (*self._readers, self._watcher):
            task.cancel()
        self.ended.set()
        self._inbox.put_nowait(None)


def _split(line: bytes) -> tuple[str, dict[str, Any] | None]:
    """The stray text of a line, and its message. An answer that was missed would be waited for in vain."""
    with suppress(ValueError):
        if "jsonrpc" in (message := from_json(line, dict[str, Any])):
            return "", message
    text = line.decode(errors="replace")
    for start in itertools.islice(re.finditer(r'\{\s*"', text), _STARTS_TRIED):
        with suppress(ValueError, RecursionError):
            noise, message = text[: start.start()], json.loads(text[start.start() :], parse_constant=lambda _: None)
            if "jsonrpc" in message and not (noise.strip() and "method" in message):  # that may be just a log of one
                return noise, message
    return text, None


@asynccontextmanager
async def spawn(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path | str, on_noise: Callable[[str], object]
) -> AsyncIterator[Peer]:
    """Start `command`, or raise OSError. `on_noise` gets its first few lines that are not messages."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with ExitStack() as afterwards:
        async with processes.child(command, env=env, cwd=cwd, limit=LINE_BYTES, **pipes) as process:
            peer = Peer(process, on_noise)
            afterwards.callback(peer._stop)
            yield peer
