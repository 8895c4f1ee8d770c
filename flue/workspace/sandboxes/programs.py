"""Finding the programs that the tools need, running them, and collecting their output."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from flue._util.processes import child, child_environment, group_is_alive
from flue.interfaces.sandbox import TIMED_OUT
from flue.workspace.sandboxes.files import inside, real
from flue.workspace.sandboxes.git import checkout_of

OutputSink = Callable[[bytes], bool]
"""Gets each piece of a program's output, and returns True once it has had enough."""

GIT_SECONDS = 30.0

_OUTPUT_BYTES = 16 * 2**20
_CHUNK = 2**16
_DRAIN_CHUNKS = 32  # More than a pipe holds, but not endless, since a background process may go on writing.


def host_program(name: str, workspace: Path) -> str | None:
    """Like `which`, but never a program that the workspace, or the checkout around it, supplies."""
    workspace = checkout_of(workspace)
    for folder in filter(os.path.isabs, os.get_exec_path()):
        path = os.path.join(folder, name)
        found = os.access(path, os.X_OK) and os.path.isfile(path)
        if found and not inside(real(folder), workspace) and not inside(real(path), workspace):
            return path
    return None


def git_on_host(arguments: Sequence[str], folder: Path) -> bytes:
    """The output of a git command that only lists things, or no bytes if it fails. This blocks while git runs."""
    program = host_program("git", folder)
    if not program:
        return b""
    user_config = {name: os.environ[name] for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in os.environ}
    # A repository's config can name programs for two things that a listing may do: watch files, and fetch objects.
    command = [program, "-c", "core.fsmonitor=", *arguments]
    env = child_environment(user_config | {"GIT_ALLOW_PROTOCOL": ""})
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder, env=env, timeout=GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return done.stdout


class OutputPipe:
    """Carries a program's output. The pipe is ours, so waiting ends with the program and not with its children."""

    def __init__(self, take: OutputSink) -> None:
        self._loop = asyncio.get_running_loop()
        self._take = take
        self._enough: asyncio.Future[None] = self._loop.create_future()
        self._reader, self.writer = os.pipe()
        self._open = [self._reader, self.writer]
        os.set_blocking(self._reader, False)
        self._loop.add_reader(self._reader, self._pump)

    async def wait(self, exited: asyncio.Future[Any], timeout: float) -> None:
        """Wait for the program's exit, until the time is up or its output is no longer wanted."""
        await asyncio.wait([exited, self._enough], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    def finish(self, status: int | None) -> int:
        """Take the last output, and give the exit code as a shell would. `status` is None if the time ran out.

        Later output is read and dropped, because a closed pipe would end a background process that logs.
        """
        self._close(self.writer)
        for _ in range(_DRAIN_CHUNKS):
            if not self._pump():
                break
        if self._enough.done():
            return 0
        self._enough.set_result(None)
        if status is None:
            return TIMED_OUT
        return 128 - status if status < 0 else status

    @property
    def closed(self) -> bool:
        return not self._open

    def close(self) -> None:
        if self._reader in self._open:
            self._loop.remove_reader(self._reader)
        self._close(self._reader)
        self._close(self.writer)

    def _close(self, descriptor: int) -> None:
        if descriptor in self._open:
            self._open.remove(descriptor)
            os.close(descriptor)

    def _pump(self) -> bool:
        try:
            data = b"" if self.closed else os.read(self._reader, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self.close()
        elif not self._enough.done() and self._take(data):
            self._enough.set_result(None)
        return bool(data)


async def stream(
    command: Sequence[str],
    env: Mapping[str, str],
    timeout: float,
    take: OutputSink,
    *,
    background: AsyncExitStack | None = None,
    **options: Any,
) -> int:
    """Run `command` on the host and give its exit code. What it leaves running ends with it, or with `background`."""
    async with AsyncExitStack() as stack:
        pipe = OutputPipe(take)
        stack.callback(pipe.close)
        running = await stack.enter_async_context(AsyncExitStack())
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": pipe.writer, "stderr": pipe.writer}
        process = await running.enter_async_context(child(command, env=env, **streams, **options))
        exited = asyncio.ensure_future(process.wait())
        running.callback(exited.cancel)
        await pipe.wait(exited, timeout)
        status = process.returncode
        if background is not None and status is not None and group_is_alive(process.pid):
            await background.enter_async_context(stack.pop_all())
        else:
            await running.aclose()
        return pipe.finish(status)


class Output:
    """All of a command's output, or the start and the end of a huge one."""

    def __init__(self) -> None:
        self._start = bytearray()
        self._end = bytearray()
        self._left_out = 0

    def take(self, data: bytes) -> bool:
        if len(self._start) < _OUTPUT_BYTES // 2:
            self._start += data
        else:
            self._end += data
            surplus = max(len(self._end) - _OUTPUT_BYTES // 2, 0)
            del self._end[:surplus]
            self._left_out += surplus
        return False

    def text(self) -> str:
        if not self._left_out:
            return (self._start + self._end).decode(errors="replace")
        # Cutting between lines leaves no half of a secret, which masking would miss.
        start = self._start.rpartition(b"\n")[0] or self._start
        end = self._end.partition(b"\n")[2] or self._end
        left_out = self._left_out + len(self._start) - len(start) + len(self._end) - len(end)
        return f"{start.decode(errors='replace')}\n[{left_out:,} bytes were not kept]\n{end.decode(errors='replace')}"
