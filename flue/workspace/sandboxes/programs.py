"""Finding and running the programs that the tools need."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flue._util.processes import child
from flue.workspace.sandboxes.interface import TIMED_OUT, Executed
from flue.workspace.sandboxes.policy import inside, real

_TAIL_BYTES = 200_000
_CHUNK = 2**16
_DRAIN_CHUNKS = 32  # more than a pipe holds, but an end, since a stray process may go on writing


def host_program(name: str, workspace: Path) -> str | None:
    """Like `which`, but never a program that the workspace supplies."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = os.access(path := os.path.join(folder, name), os.X_OK) and os.path.isfile(path)
        if found and not inside(real(folder), workspace) and not inside(real(path), workspace):
            return path
    return None


async def stream(
    command: Sequence[str], env: Mapping[str, str], timeout: float, take: Callable[[bytes], bool], **options: Any
) -> int:
    """Run `command` and give its exit code. `take` gets its output, and returns True once it has had enough."""
    loop = asyncio.get_running_loop()
    enough: asyncio.Future[None] = loop.create_future()
    reader, writer = os.pipe()
    os.set_blocking(reader, False)

    def pump() -> bool:
        try:
            data = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        if data and not enough.done() and take(data):
            enough.set_result(None)
        return bool(data) and not enough.done()

    loop.add_reader(reader, pump)
    try:
        # The pipe is ours, so waiting ends with the command and not with whatever it left in the background.
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": writer, "stderr": writer}
        async with child(command, env=env, **streams, **options) as process:
            exited = asyncio.ensure_future(process.wait())
            ends: list[asyncio.Future[None] | asyncio.Future[int]] = [exited, enough]
            try:
                await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            finally:
                exited.cancel()
            code = process.returncode
        for _ in range(_DRAIN_CHUNKS):
            if not pump():
                break
    finally:
        loop.remove_reader(reader)
        os.close(reader)
        os.close(writer)
    if enough.done():
        return 0
    if code is None:
        return TIMED_OUT
    return 128 - code if code < 0 else code  # a signal, as shells report it


async def capture(command: Sequence[str], env: Mapping[str, str], timeout: float, **options: Any) -> Executed:
    """Run `command`, and keep only the end of its output."""
    tail = bytearray()

    def take(data: bytes) -> bool:
        tail.extend(data)
        del tail[:-_TAIL_BYTES]
        return False

    code = await stream(command, env, timeout, take, **options)
    return Executed(tail.decode(errors="replace"), code)
