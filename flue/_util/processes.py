"""Child processes that end with the run."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

_GRACE = 0.3
_groups: set[int] = set()

# Waits for the end of its stdin, which comes when flue dies, and then ends a process group.
_TETHER = 'read _; kill -TERM "-$0" && sleep 1 && kill -KILL "-$0"'

CERTIFICATES = "CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE"
_INHERITED = f"HOME LANG LC_ALL LC_CTYPE LOGNAME PATH SHELL TERM TMPDIR TZ USER VIRTUAL_ENV {CERTIFICATES}"


def child_environment(extra: Mapping[str, str]) -> dict[str, str]:
    """For shells and MCP servers. An allowlist, because no list of secret names is complete."""
    return {name: os.environ[name] for name in _INHERITED.split() if name in os.environ} | dict(extra)


@asynccontextmanager
async def child(
    command: Sequence[str], *, env: Mapping[str, str], **options: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start `command` in a process group of its own. On exit: close its stdin, then TERM, then KILL."""
    process = await asyncio.create_subprocess_exec(*command, env=env, start_new_session=True, **options)
    _groups.add(process.pid)
    with _tethered(process.pid):
        try:
            yield process
        finally:
            await _end(process)


async def _end(process: asyncio.subprocess.Process) -> None:
    strays = _descendants(process.pid) if process.returncode is None else []
    try:
        if process.stdin:
            process.stdin.close()
            await _exit_of(process)
        _signal_group(process.pid, signal.SIGTERM)
        await _exit_of(process)
    finally:
        _signal_group(process.pid, signal.SIGKILL)
        _kill(strays)
        _groups.discard(process.pid)
    await _exit_of(process)
    # A stray may still hold the pipes, and asyncio has no public way to close our ends before the loop does.
    process._transport.close()  # type: ignore[attr-defined]


@contextmanager
def _tethered(group: int) -> Iterator[None]:
    """End the process group even if flue is killed outright, when none of its own code runs."""
    command, nowhere = ["/bin/sh", "-c", _TETHER, str(group)], subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env={}, start_new_session=True
    ) as tether:
        try:
            yield
        finally:
            tether.kill()


def kill_all() -> None:
    """Kill every descendant of this process, those that the user's tools started too."""
    strays = _descendants(os.getpid())
    for group in list(_groups):
        _signal_group(group, signal.SIGKILL)
    _kill(strays)


async def _exit_of(process: asyncio.subprocess.Process) -> None:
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
        import psutil  # only where `_descendants` has paid for it

        with suppress(psutil.Error):
            process.kill()
