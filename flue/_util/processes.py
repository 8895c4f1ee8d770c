"""Child processes that end with the run."""

import asyncio
import os
import signal
import subprocess
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import Any

_GRACE = 0.3
"""How many seconds a process gets to end by itself, at each step."""
_groups: set[int] = set()
"""The process groups of the children that are running."""
_watchers: set[int] = set()
"""The processes of `if_killed`, which must outlive flue."""

_END_GROUP = 'kill -TERM "-$1" && sleep 1 && kill -KILL "-$1"'

CERTIFICATE_VARIABLES = "CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE"
_INHERITED = f"HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TERM TMPDIR TZ USER VIRTUAL_ENV {CERTIFICATE_VARIABLES}"


def child_environment(extra: Mapping[str, str]) -> dict[str, str]:
    """The environment of a shell or an MCP server. It is an allowlist, because no list of secret names is complete."""
    return {name: os.environ[name] for name in _INHERITED.split() if name in os.environ} | dict(extra)


@asynccontextmanager
async def child(
    command: Sequence[str], *, env: Mapping[str, str], **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start `command` in a process group of its own. On exit: close its stdin, then send TERM, then KILL.

    `options` are those of `asyncio.create_subprocess_exec`.
    """
    loop = asyncio.get_running_loop()
    limit = options.pop("limit", 2**16)
    inherited: dict[str, Any] = {"stdin": None, "stdout": None, "stderr": None}
    # This is what asyncio.create_subprocess_exec does, but that keeps the transport to itself. Closing the transport
    # is the only way to close our ends of pipes that a grandchild still holds.
    transport, protocol = await loop.subprocess_exec(
        lambda: SubprocessStreamProtocol(limit, loop), *command, env=env, start_new_session=True, **inherited | options
    )
    process = asyncio.subprocess.Process(transport, protocol, loop)
    _groups.add(process.pid)
    with closing(transport), if_killed(_END_GROUP, str(process.pid)):
        try:
            yield process
        finally:
            await _end(process)


async def _end(process: asyncio.subprocess.Process) -> None:
    descendants = _descendants(process.pid) if process.returncode is None else []
    try:
        if process.stdin:
            process.stdin.close()
            await _wait_briefly(process)
        _signal_group(process.pid, signal.SIGTERM)
        await _wait_briefly(process)
    finally:
        _signal_group(process.pid, signal.SIGKILL)
        _kill(descendants)
        _groups.discard(process.pid)
    await _wait_briefly(process)


@contextmanager
def if_killed(
    script: str, *arguments: str, env: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> Iterator[None]:
    """Run a shell script if flue dies inside this block, as by SIGKILL, when none of its own code can clean up."""
    command = ["/bin/sh", "-c", f"read _; {script}", "sh", *arguments]  # `read` returns once flue's end is closed.
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=env or {},
        pass_fds=pass_fds,
        start_new_session=True,
    ) as watcher:
        _watchers.add(watcher.pid)
        try:
            yield
        finally:
            _watchers.discard(watcher.pid)
            watcher.kill()


def group_is_alive(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def kill_all() -> None:
    """Kill every descendant of this process, including those that the user's tools started, but not the watchers."""
    descendants = [process for process in _descendants(os.getpid()) if process.pid not in _watchers]
    for group in list(_groups):
        _signal_group(group, signal.SIGKILL)
    _kill(descendants)


async def _wait_briefly(process: asyncio.subprocess.Process) -> None:
    # Process.wait() also waits for the pipes, which a grandchild may hold.
    for _ in range(int(_GRACE / 0.005)):
        if process.returncode is not None:
            return
        await asyncio.sleep(0.005)


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _descendants(pid: int) -> list[Any]:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _kill(processes: list[Any]) -> None:
    for process in processes:
        import psutil  # Imported here, so that an empty list costs nothing.

        with suppress(psutil.Error):
            process.kill()
