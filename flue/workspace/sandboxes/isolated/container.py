"""One bubblewrap sandbox that stays up, and runs many commands."""

import asyncio
import functools
import marshal
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from flue._util.concurrency import in_thread
from flue.workspace.sandboxes.isolated.bubblewrap import ISOLATION
from flue.workspace.sandboxes.programs import OutputPipe, OutputSink

_INIT = "/run/flue-init.py"
_GRACE = 0.3
_STOP_SECONDS = 2.0
_SANDBOX_ENDED = "the sandbox has ended, as when the machine runs out of memory, so no more commands can run"


class Mount(NamedTuple):
    kind: str
    """`--bind`, `--ro-bind`, or `overlay` for a folder whose changes are thrown away."""
    source: str
    target: str


class Container:
    def __init__(self, control: socket.socket, pid: int) -> None:
        self._control = control
        self.pid = pid
        self._pipes: list[OutputPipe] = []
        self._running = 0
        """How many commands are under way."""
        self._has_background = False

    @property
    def idle(self) -> bool:
        """Whether no process is alive inside, so that whatever changes now is the user's doing."""
        return not (self._running or self._has_background)

    async def run(
        self, command: Sequence[str], env: Mapping[str, str], timeout: float, take: OutputSink, cwd: Path
    ) -> int:
        """As `programs.stream`, but inside the sandbox."""
        loop = asyncio.get_running_loop()
        pipe = OutputPipe(take)
        self._pipes = [pipe, *(other for other in self._pipes if not other.closed)]
        channel, other_end = socket.socketpair()
        channel.setblocking(False)
        with channel:
            with other_end:
                try:
                    socket.send_fds(self._control, [b"\n"], [pipe.writer, other_end.fileno()])
                except OSError:
                    raise OSError(_SANDBOX_ENDED) from None
            self._running += 1
            self._has_background = True
            try:
                await loop.sock_sendall(channel, _request(command, env, cwd))
                status = await self._wait(channel, pipe, timeout)
            finally:
                self._running -= 1
        return pipe.finish(status)

    async def _wait(self, channel: socket.socket, pipe: OutputPipe, timeout: float) -> int | None:
        """The command's exit status, or None if it had to be ended."""
        answer = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(channel, 64))
        try:
            await pipe.wait(answer, timeout)
        finally:
            in_time = answer.done()
            if not in_time:
                await _end_command(channel, answer)
        if not in_time:
            return None
        if not answer.result():
            raise OSError(_SANDBOX_ENDED)
        outcome, number, no_process_left = answer.result().split()
        self._has_background = no_process_left != b"1"
        if outcome == b"error":
            raise OSError(int(number), os.strerror(int(number)))
        return int(number)

    def mount_points(self) -> Mapping[str, str]:
        """Each path at which something is mounted now, with the path of that thing in its own file system."""
        try:
            with open(f"/proc/{self.pid}/mountinfo", "rb") as file:
                return _parse_mounts(file.read())
        except OSError:
            raise OSError(_SANDBOX_ENDED) from None

    async def mount(self, mounts: Sequence[Mount]) -> str:
        """Add mounts, and give the reasons for those that failed."""
        words = [word for mount in mounts for word in mount]
        command = [*_python(), str(Path(__file__).with_name("mounter.py")), str(self.pid), *words]

        def work() -> str:
            env = python_environment()
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=env)
            return (done.stdout or done.stderr).decode(errors="replace").strip().rpartition("\n")[2]

        return await in_thread(work)

    def close_pipes(self) -> None:
        for pipe in self._pipes:
            pipe.close()


@asynccontextmanager
async def open_container(bubblewrap: str, arguments: Sequence[str]) -> AsyncIterator[Container]:
    """Start a sandbox. When the block ends, or flue dies, so does every process in it."""
    init = ["--ro-bind", str(Path(__file__).with_name("init.py")), _INIT, "--chdir", "/", *_python(), _INIT]
    with ExitStack() as stack:
        control, other_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        stack.enter_context(control)
        # bubblewrap dies with the thread that starts it, so this must not move to a worker thread.
        with other_end:
            process = subprocess.Popen(
                [bubblewrap, *ISOLATION.split(), "--as-pid-1", "--info-fd", "1", *arguments, *init],
                stdin=other_end.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd="/",
                env=python_environment(),
                start_new_session=True,
            )
        stack.enter_context(process)
        stack.callback(process.kill)
        container = Container(control, await in_thread(lambda: _wait_until_ready(process, control)))
        stack.callback(container.close_pipes)
        try:
            yield container
        finally:
            control.shutdown(socket.SHUT_WR)
            await in_thread(lambda: _wait_until_gone(process))


def _wait_until_ready(process: subprocess.Popen[bytes], control: socket.socket) -> int:
    """Gives the id, on the host, of the sandbox's first process."""
    assert process.stdout and process.stderr
    if control.recv(16) and (pid := re.search(rb'"child-pid": *(\d+)', os.read(process.stdout.fileno(), 4096))):
        return int(pid[1])
    raise OSError(f"the sandbox did not start ({process.stderr.read().decode(errors='replace').strip()})")


def _wait_until_gone(process: subprocess.Popen[bytes]) -> None:
    """bubblewrap ends after the sandbox's first process, which ends after all the others."""
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=_STOP_SECONDS)


async def _end_command(channel: socket.socket, answer: asyncio.Future[bytes]) -> None:
    try:
        with suppress(OSError):
            channel.send(bytes([signal.SIGTERM]))
        await asyncio.wait([answer], timeout=_GRACE)
    finally:
        with suppress(OSError):
            channel.send(bytes([signal.SIGKILL]))
        answer.cancel()
        asyncio.get_running_loop().remove_reader(channel)


def _request(command: Sequence[str], env: Mapping[str, str], cwd: Path) -> bytes:
    """All as bytes, because the two sides may have different locales."""
    variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    request = marshal.dumps(([os.fsencode(word) for word in command], variables, os.fsencode(cwd)))
    return b"%d\n%b" % (len(request), request)


def _python() -> list[str]:
    """flue's interpreter, without its packages or anything from the environment or the current folder."""
    return [os.path.realpath(sys.executable), "-I", "-S"]


def python_environment() -> dict[str, str]:
    """The variables that flue's interpreter may need in order to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


@functools.lru_cache(maxsize=8)  # The table is read twice for each command, and seldom changes.
def _parse_mounts(table: bytes) -> Mapping[str, str]:
    rows = (line.split(b" ", 5) for line in table.split(b"\n")[:-1])
    return {_unescape(row[4]): _unescape(row[3]) for row in rows}


def _unescape(path: bytes) -> str:
    if b"\\" in path:
        path = re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), path)
    return os.fsdecode(path)
