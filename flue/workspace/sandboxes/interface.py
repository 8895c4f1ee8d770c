"""The interface between the workspace tools and the place where they act."""

import asyncio
import functools
import io
import posixpath
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import BinaryIO, TypeVar

from msgspec import Struct

from flue.authoring.tools import ToolError
from flue.project.config import CACHE_FOLDER
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.policy import check_names, inside, is_env_name, outside

T = TypeVar("T")

TIMED_OUT = 124
SEARCH_SECONDS = 120.0

Match = tuple[str, int, str]
"""A path within the workspace, a line's number and its text."""


class Executed(Struct, frozen=True):
    """How a command ended."""

    output: str
    """stdout and stderr together; only the end of it, if it is long."""
    exit_code: int = 0
    """124 if the time ran out."""


class Sandbox(ABC):
    """Where the workspace tools act. For a remote one, set `cwd` and write the three abstract methods."""

    cwd: str = "/workspace"
    """The absolute path of the workspace, where commands start."""
    notes: str = ""
    """What the model should know about the shell."""

    @abstractmethod
    async def exec(self, command: str, timeout: float) -> Executed:
        """Run a shell command in `cwd`, and end it after `timeout` seconds."""

    @abstractmethod
    async def read_file(self, path: str) -> bytes:
        """Raises FileNotFoundError if there is none."""

    @abstractmethod
    async def write_file(self, path: str, data: bytes) -> None:
        """Make the file, and the folders above it, or replace it."""

    async def start(self) -> None:  # noqa: B027
        """Called once before a run is admitted. An exception makes the run `sandbox_unavailable`."""

    async def stop(self) -> None:  # noqa: B027
        """Called once after the run, however it ends."""

    async def scan(self, path: str, reader: Callable[[BinaryIO], T]) -> T:
        """What `reader` makes of the file."""
        return reader(io.BytesIO(await self.read_file(self._locate(path))))

    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace the file's content, or None, with what `change` makes of it, losing no other update."""
        place = self._locate(path, writing=True)
        async with self._turn:
            try:
                old = await self.read_file(place)
            except FileNotFoundError:
                old = None
            await self.write_file(place, change(old))

    async def grep(self, pattern: str, path: str, include: Glob | None, literal: bool, limit: int) -> list[Match]:
        """Up to `limit` matching lines, sorted."""
        place = self._locate(path)
        only = [f"--include={name}" for name in include.names] if include else []
        search = ["grep", "-rnIH", "--null", "-F" if literal else "-E", *only, "--exclude-dir=.git", "-e", pattern]
        found = await self._list([*search, place], place, include, "tr '\\0' '\\t' | cut -c -2000")
        matches = []
        for file, rest in found:
            number, _, text = rest.partition(":")
            matches.append((file, int(number), text))
        return sorted(matches)[:limit]

    async def glob(self, pattern: Glob, path: str, limit: int) -> list[str]:
        """Up to `limit` matching files, sorted."""
        place = self._locate(path)
        names = [word for name in pattern.names for word in ("-o", "-name", name)][1:]
        search = ["find", place, "-name", ".git", "-prune", "-o", "-type", "f", "(", *names, ")", "-print"]
        return sorted(file for file, _ in await self._list(search, place, pattern, "cat"))[:limit]

    async def list_folder(self, path: str) -> list[str]:
        """The sorted names in a folder. Those of folders end in a slash."""
        done = await self.exec(shlex.join(["ls", "-Ap", "--", self._locate(path)]), SEARCH_SECONDS)
        return sorted(name for name in done.output.splitlines() if not is_env_name(name))

    async def save_output(self, name: str, data: bytes) -> str:
        """Keep a file until the run ends, and give its absolute path."""
        raise OSError(0, "this sandbox keeps no output")

    async def _list(self, search: list[str], place: str, only: Glob | None, shape: str) -> list[tuple[str, str]]:
        """Each file that `search` prints, with what follows a tab on its line. `shape` is a pipeline in between."""
        done = await self.exec(f"{shlex.join(search)} | {shape} | head -n 20000", SEARCH_SECONDS)
        rows = [line.partition("\t")[::2] for line in done.output.split("\n") if line.startswith(place)]
        if not rows and (done.output.strip() or done.exit_code):
            raise ToolError(f"The search failed: {done.output.strip() or f'exit code {done.exit_code}'}")
        return [
            (posixpath.relpath(file, self.cwd), rest)
            for file, rest in rows
            if not is_env_name(posixpath.basename(file)) and f"/{CACHE_FOLDER}/" not in file
            if not only or file == place or only.matches(posixpath.relpath(file, place))
        ]

    def _locate(self, path: str, *, writing: bool = False) -> str:
        if not inside(place := posixpath.normpath(posixpath.join(self.cwd, path)), self.cwd):
            raise outside(path, self.cwd)
        check_names(path, PurePosixPath(place).relative_to(self.cwd), writing=writing)
        return place

    @functools.cached_property
    def _turn(self) -> asyncio.Lock:
        return asyncio.Lock()
