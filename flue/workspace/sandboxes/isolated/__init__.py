"""`isolated()`: a folder on this machine, with the shell inside bubblewrap."""

import asyncio
import errno
import functools
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from flue._util.concurrency import in_thread
from flue._util.processes import child_environment
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import Executed, Match
from flue.workspace.sandboxes.local import Local, StrPath
from flue.workspace.sandboxes.programs import capture, host_program

T = TypeVar("T")

_WALLS = "--unshare-all --cap-drop ALL --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc"
_BUSY = (
    "[If a path is 'busy', it is or holds something that is protected, such as .env, .mcp.json or git's config, and"
    " cannot be removed or replaced. The command is then only partly done, whatever its exit code. Check what is left"
    " (`git status`, `git stash list`), keep that path out of commits, and tell the user, who can finish the job.]"
)


class Isolated(Local):
    """Its methods take turns, so that no command can swap a link under a file tool, which runs on the host."""

    network = False

    def fenced(self, protected: Iterable[Path], hidden: Iterable[Path]) -> Self:
        sandbox = super().fenced(protected, hidden)
        sandbox._turn = asyncio.Lock()
        return sandbox

    async def start(self) -> None:
        await super().start()
        if problem := await in_thread(lambda: isolation_problem(self.root)):
            raise OSError(f"{problem}. Install bubblewrap and allow user namespaces, or choose the local sandbox")

    async def exec(self, command: str, timeout: float = 120) -> Executed:
        from flue.workspace.sandboxes.isolated.gitconfig import UserConfig
        from flue.workspace.sandboxes.isolated.guard import Guard
        from flue.workspace.sandboxes.isolated.mounts import mounts
        from flue.workspace.sandboxes.isolated.survey import Survey

        if not (program := host_program("bwrap", self.root)):
            raise OSError("bubblewrap is not installed")
        async with self._turn:
            survey, config = await in_thread(lambda: (Survey(self.policy), UserConfig(self.root)))
            guard, env = Guard(survey), self._environment()
            network = ["--share-net"] if self.network else []
            with _Handover() as files:
                walls = [*_WALLS.split(), *network, *mounts(survey, env, config, files.add), "--chdir", self.cwd]
                report = files.add(b"")
                try:
                    line = [program, "--info-fd", str(report), *walls, "--", *self.shell(command)]
                    done = await capture(line, env, timeout, cwd=self.root, pass_fds=files.descriptors)
                finally:
                    _outlast(report)
                    undone = guard.undo()
        busy = [_BUSY] if os.strerror(errno.EBUSY) in done.output else []
        return Executed("\n".join([done.output, *busy, *undone]), done.exit_code)

    def _environment(self) -> dict[str, str]:
        """With the workspace's own virtual environment activated, if it has one."""
        env = child_environment({"TMPDIR": "/tmp"})
        for folder in (self.root / ".venv", self.root / "venv"):
            if os.path.isfile(folder / "pyvenv.cfg"):
                env |= {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}:{env.get('PATH', os.defpath)}"}
                break
        return env | self.env

    async def scan(self, path: str, reader: Callable[[BinaryIO], T]) -> T:
        async with self._turn:
            return await super().scan(path, reader)

    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        async with self._turn:
            await super().update(path, change)

    async def grep(self, pattern: str, path: str, include: Glob | None, literal: bool, limit: int) -> list[Match]:
        async with self._turn:
            return await super().grep(pattern, path, include, literal, limit)

    async def glob(self, pattern: Glob, path: str, limit: int) -> list[str]:
        async with self._turn:
            return await super().glob(pattern, path, limit)


def isolated(
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    network: bool = False,
    *,
    ripgrep: StrPath | None = None,
) -> Isolated:
    """Like `local`, but the shell can write only in `cwd`, sees no secrets, and has no network unless asked.

    It needs Linux and bubblewrap; without them the run fails as `sandbox_unavailable`.
    """
    sandbox = Isolated(cwd, env, ripgrep)
    sandbox.network = bool(network)
    sandbox.notes = (
        f"The shell is isolated: it can write only in the workspace, and it has {'' if network else 'no '}network"
        " access. /tmp and the home folder start empty for each command. Git's hooks and config are read-only."
        " Files such as .env are covered; if git stumbles over one, leave it out, as in `git diff -- ':!.env'`."
        " Protected files, such as .mcp.json and flue.config.toml, count as ignored until `git add -f` adds them."
    )
    return sandbox


class _Handover(ExitStack):
    """Nameless files, for bubblewrap to read or write."""

    def __init__(self) -> None:
        super().__init__()
        self.descriptors: list[int] = []

    def add(self, content: bytes) -> int:
        import tempfile  # conda's Python has no memfd_create

        with tempfile.TemporaryFile() as file:
            self.descriptors.append(descriptor := os.dup(file.fileno()))
        self.callback(os.close, descriptor)
        os.pwrite(descriptor, content, 0)
        return descriptor


def _outlast(report: int) -> None:
    """Wait for the sandbox's first process, which ends after all the others and a moment after bubblewrap itself."""
    if not (first := re.search(rb'"child-pid": *(\d+)', os.pread(report, 4096, 0))):
        return
    status, deadline = Path(f"/proc/{int(first[1])}/stat"), time.monotonic() + 1
    with suppress(OSError):  # it is gone
        while b") Z " not in status.read_bytes() and time.monotonic() < deadline:  # Z: it has ended
            time.sleep(0.0005)


def isolation_problem(workspace: Path) -> str | None:
    """Why commands cannot be isolated on this machine, if they cannot."""
    program = host_program("bwrap", workspace)
    return _try(program) if program else "bubblewrap (bwrap) is not installed"


@functools.cache
def _try(program: str) -> str | None:
    command = [program, *_WALLS.split(), "/bin/sh", "-c", ":"]
    try:
        env = {"PATH": os.defpath}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=env, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not start ({error})"
    reason = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
    return f"bubblewrap does not work here ({reason})" if done.returncode else None
