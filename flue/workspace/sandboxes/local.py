"""`local()`: a folder on this machine, with the shell on the host."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from flue._util.concurrency import in_thread, uninterrupted
from flue._util.processes import child_environment
from flue.authoring.tools import ToolError
from flue.workspace.sandboxes.files import open_regular, update_file
from flue.workspace.sandboxes.git import settings_of
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import Executed, Match, Sandbox
from flue.workspace.sandboxes.policy import PathPolicy, flue_settings, real
from flue.workspace.sandboxes.programs import capture, host_program
from flue.workspace.sandboxes.search import Search

T = TypeVar("T")
StrPath = str | os.PathLike[str]


class Local(Sandbox):
    def __init__(self, cwd: StrPath | None, env: Mapping[str, str] | None, ripgrep: StrPath | None) -> None:
        self.root = real(os.path.expanduser(cwd or "."))
        self.cwd = str(self.root)
        self.env = dict(env or {})
        self.ripgrep = os.path.abspath(ripgrep) if ripgrep else None
        for name, value in self.env.items():
            if not isinstance(value, str):
                raise TypeError(f"env[{name!r}] must be text, not {type(value).__name__}")

    @functools.cached_property
    def policy(self) -> PathPolicy:
        return PathPolicy(self.root)

    @property
    def fence(self) -> PathPolicy:
        return self.policy

    def fenced(self, protected: Iterable[Path], hidden: Iterable[Path]) -> Self:
        """A copy for one run, which also keeps out of that run's own files."""
        sandbox = copy.copy(self)
        sandbox.policy = PathPolicy(self.root, protected, hidden)
        return sandbox

    async def start(self) -> None:
        if not os.path.isdir(self.root):
            raise NotADirectoryError(f"{self.root} is not a folder. Make it, or give another cwd")

    async def exec(self, command: str, timeout: float = 120) -> Executed:
        return await capture(self.shell(command), child_environment(self.env), timeout, cwd=self.root)

    def shell(self, command: str) -> list[str]:
        return [host_program("bash", self.root) or "/bin/sh", "-c", "--", command]

    async def read_file(self, path: str) -> bytes:
        return await self.scan(path, lambda file: file.read())

    async def write_file(self, path: str, data: bytes) -> None:
        await self.update(path, lambda old: data)

    async def scan(self, path: str, reader: Callable[[BinaryIO], T]) -> T:
        def work() -> T:
            with open_regular(self.policy.locate(path)) as file:
                return reader(file)

        return await in_thread(work)

    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        place = self.policy.locate(path, writing=True)
        repositories = (folder / ".git" for folder in place.parents if os.path.exists(folder / ".git"))
        PathPolicy(self.root, chain.from_iterable(map(settings_of, repositories))).locate(path, writing=True)
        holds_settings = place.name.lower() == "pyproject.toml" or place == real(self.root / "pyproject.toml")

        def checked(old: bytes | None) -> bytes:
            new = change(old)
            if holds_settings and flue_settings(new) != flue_settings(old):
                raise ToolError(f"[tool.flue] in {path} is protected. Leave it as it is, or ask the user to change it.")
            return new

        await uninterrupted(in_thread(lambda: update_file(place, checked)))

    async def grep(self, pattern: str, path: str, include: Glob | None, literal: bool, limit: int) -> list[Match]:
        return await Search(self.policy, self.ripgrep, path, include, limit).lines(pattern, literal)

    async def glob(self, pattern: Glob, path: str, limit: int) -> list[str]:
        return await Search(self.policy, self.ripgrep, path, pattern, limit).files()


def local(cwd: StrPath | None = None, env: Mapping[str, str] | None = None, *, ripgrep: StrPath | None = None) -> Local:
    """The folder `cwd`, by default the current one. File tools stay inside it; the shell runs on the host, as you.

    Args:
        env: Variables for the shell, which otherwise gets only a few harmless ones.
        ripgrep: The program for `grep` and `glob`, if not the `rg` on the PATH.
    """
    return Local(cwd, env, ripgrep)
