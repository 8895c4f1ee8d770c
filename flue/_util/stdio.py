"""A child process that speaks JSON-RPC, one message to a line: an MCP server or an ACP harness."""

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
_STDERR_TAIL_BYTES = 2000
_NOISE_LINES_SHOWN = 5
_MESSAGE_STARTS_TRIED = 10
_POLL_SECONDS = 0.1


class Peer:
    """The running child."""

    def __init__(self, process: asyncio.subprocess.Process, on_noise: Callable[[str], object]) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.process = process
        self.ended = asyncio.Event()
        """Set once no more messages can come."""
        self._stdin = process.stdin
        self._on_noise = on_noise
        self._inbox: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._stderr_tail = b""
        self._noise_lines = 0
        self._overflowed = False
        self._our_answers: deque[dict[str, Any]] = deque(maxlen=20)
        self._stdout_reader = asyncio.create_task(self._read_stdout(process.stdout))
        self._stderr_reader = asyncio.create_task(self._read_stderr(process.stderr))
        self._watcher = asyncio.create_task(self._watch())

    async def send(self, message: dict[str, Any]) -> None:
        """Never fails. If the child has gone, `receive` reports that after the child's last messages."""
        if "method" not in message:
            self._our_answers.append(message)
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
        """`problem`, followed by how the child ended and the end of its stderr."""
        if self._overflowed:
            problem += f" (it sent a message of over {LINE_BYTES >> 20} MB)"
        elif status := self.process.returncode:
            problem += f" (exit status {status})" if status > 0 else f" (killed by signal {-status})"
        tail = self._stderr_tail.decode(errors="replace")
        if len(self._stderr_tail) == _STDERR_TAIL_BYTES:
            tail = tail.partition(" ")[2]  # the first word may be half of a secret, which would not be masked
        return f"{problem}. Its stderr ended with:\n{tail.strip()}" if tail.strip() else problem

    async def _read_stdout(self, stdout: asyncio.StreamReader) -> None:
        try:
            async for line in stdout:
                self._handle_line(line)
        except ValueError:  # the line is longer than LINE_BYTES
            self._overflowed = True

    def _handle_line(self, line: bytes) -> None:
        noise, message = _split(line)
        logs_our_answer = bool(noise.strip()) and message in self._our_answers
        if message and not logs_our_answer:
            self._inbox.put_nowait(message)
        if noise.strip():
            self._noise_lines += 1
            if self._noise_lines <= _NOISE_LINES_SHOWN:
                self._on_noise(one_line(mask(noise), 200))

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while chunk := await stderr.read(2**16):
            self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]

    async def _watch(self) -> None:
        # A grandchild may hold the pipes open after the child has exited, so watch for both.
        while self.process.returncode is None and not self._stdout_reader.done():
            await asyncio.wait([self._stdout_reader], timeout=_POLL_SECONDS)
        exited = asyncio.create_task(self.process.wait())
        try:
            await asyncio.wait([exited, self._stdout_reader, self._stderr_reader], timeout=_POLL_SECONDS)
        finally:
            exited.cancel()
        self.ended.set()
        self._inbox.put_nowait(None)

    def _stop(self) -> None:
        for task in (self._stdout_reader, self._stderr_reader, self._watcher):
            task.cancel()
        self.ended.set()
        self._inbox.put_nowait(None)


def _split(line: bytes) -> tuple[str, dict[str, Any] | None]:
    """A line's stray text and its message. A `print` without a newline puts text in front of an answer."""
    with suppress(ValueError):
        if "jsonrpc" in (message := from_json(line, dict[str, Any])):
            return "", message
    text = line.decode(errors="replace")
    for start in itertools.islice(re.finditer(r'\{\s*"', text), _MESSAGE_STARTS_TRIED):
        with suppress(ValueError, RecursionError):
            noise = text[: start.start()]
            message = json.loads(text[start.start() :], parse_constant=lambda _: None)
            may_be_a_logged_request = bool(noise.strip()) and "method" in message
            if "jsonrpc" in message and not may_be_a_logged_request:
                return noise, message
    return text, None


@asynccontextmanager
async def spawn(
    command: Sequence[str], *, env: Mapping[str, str], cwd: Path | str, on_noise: Callable[[str], object]
) -> AsyncIterator[Peer]:
    """Start `command`, or raise OSError. `on_noise` gets the first few lines on stdout that are not messages."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with ExitStack() as afterwards:
        async with processes.child(command, env=env, cwd=cwd, limit=LINE_BYTES, **pipes) as process:
            peer = Peer(process, on_noise)
            afterwards.callback(peer._stop)
            yield peer
