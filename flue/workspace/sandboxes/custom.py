"""The workspace tools' operations for a user's own `Sandbox`, built from its three methods."""

import asyncio
import io
import posixpath
import shlex
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import BinaryIO, TypeVar

from flue.authoring.tools import ToolError
from flue.interfaces.sandbox import Executed, Sandbox
from flue.workspace.sandboxes.files import inside
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import SEARCH_SECONDS, Match, ToolSandbox
from flue.workspace.sandboxes.policy import check_names, is_hidden_name, outside_error

T = TypeVar("T")


class CustomSandbox(ToolSandbox):
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.cwd = sandbox.cwd
        self.notes = sandbox.notes
        self._updating = asyncio.Lock()
        self._saved: set[str] = set()
        self._written: set[str] = set()

    async def exec(self, command: str, timeout: float) -> Executed:
        return await self._sandbox.exec(command, timeout)

    async def read_file(self, path: str) -> bytes:
        return await self._sandbox.read_file(path)

    async def write_file(self, path: str, data: bytes) -> None:
        await self._sandbox.write_file(path, data)

    async def scan(self, path: str, reader: Callable[[BinaryIO], T]) -> T:
        return reader(io.BytesIO(await self.read_file(self._locate(path))))

    async def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        place = self._locate(path, writing=True)
        async with self._updating:
            try:
                old = await self.read_file(place)
            except FileNotFoundError:
                old = None
            new = change(old)
            await self.write_file(place, new)
        if new != old:
            self._written.add(self._name_of(place))

    async def list_folder(self, path: str) -> list[str]:
        done = await self.exec(shlex.join(["ls", "-Ap", self._locate(path) + "/"]), SEARCH_SECONDS)
        if done.exit_code:
            raise ToolError(f"{path} cannot be listed: {done.output.strip()}")
        return sorted(name for name in done.output.split("\n") if name and not is_hidden_name(name))

    async def grep(self, pattern: str, path: str, include: Glob | None, literal: bool, limit: int) -> list[Match]:
        place = self._locate(path)
        only = [f"--include={name}" for name in include.names] if include else []
        search = ["grep", "-rnIH", "--null", "-F" if literal else "-E", *only, "--exclude-dir=.git", "-e", pattern]
        found = await self._search([*search, place], place, include, "tr '\\0' '\\t' | cut -c -2000")
        matches = []
        for file, rest in found:
            number, _, text = rest.partition(":")
            matches.append((file, int(number), text))
        return sorted(matches)[:limit]

    async def glob(self, pattern: Glob, path: str, limit: int) -> list[str]:
        place = self._locate(path)
        names = [word for name in pattern.names for word in ("-o", "-name", name)][1:]
        search = ["find", place, "-name", ".git", "-prune", "-o", "-type", "f", "(", *names, ")", "-print"]
        return sorted(file for file, _ in await self._search(search, place, pattern, "cat"))[:limit]

    async def save_output(self, name: str, data: bytes) -> str:
        path = f"/tmp/{name}"
        await self.write_file(path, data)
        self._saved.add(path)
        return path

    async def changed_files(self) -> list[str]:
        """Only those that the file tools wrote, since nothing is known of what the shell does."""
        return sorted(self._written)

    async def _search(self, search: list[str], place: str, glob: Glob | None, pipeline: str) -> list[tuple[str, str]]:
        """Each file that `search | pipeline` prints, with what follows a tab on its line."""
        done = await self.exec(f"{shlex.join(search)} | {pipeline} | head -n 20000", SEARCH_SECONDS)
        rows = [line.partition("\t")[::2] for line in done.output.split("\n") if line.startswith(place)]
        if not rows and (done.output.strip() or done.exit_code):
            raise ToolError(f"The search failed: {done.output.strip() or f'exit code {done.exit_code}'}")
        return [
            (self._name_of(file), rest)
            for file, rest in rows
            if not is_hidden_name(file)
            if not glob or file == place or glob.matches(posixpath.relpath(file, place))
        ]

    def _name_of(self, place: str) -> str:
        return posixpath.relpath(place, self.cwd) if inside(place, self.cwd) else place

    def _locate(self, path: str, *, writing: bool = False) -> str:
        place = posixpath.normpath(posixpath.join(self.cwd, path))
        if place in self._saved and not writing:
            return place
        if not inside(place, self.cwd):
            raise outside_error(path, self.cwd)
        check_names(path, PurePosixPath(place).relative_to(self.cwd), writing=writing)
        return place
