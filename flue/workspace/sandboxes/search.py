"""`grep` and `glob` on this machine, through ripgrep or its stand-in."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from flue._util.processes import child_environment
from flue.authoring.tools import ToolError
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import SEARCH_SECONDS, TIMED_OUT, Match
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.sandboxes.programs import host_program, stream

T = TypeVar("T", str, Match)

_SURPLUS = 5
"""A search in parallel is given up at this many times the limit."""
_EVERY_SEARCH = ["--no-config", "--no-messages", "--hidden", "--null", "--no-require-git", "--glob=!.git"]
_LINES = ["--line-number", "--with-filename", "--no-heading", "--crlf", "--max-columns=2000", "--max-columns-preview"]
_CUT_SHORT = ": WARNING: stopped searching binary file"


class Search:
    """One search under `path` for `limit` results, which are the same every time."""

    def __init__(self, policy: PathPolicy, ripgrep: str | None, path: str, only: Glob | None, limit: int) -> None:
        place = policy.locate(path)
        if not (place.is_dir() or place.is_file()):
            raise ToolError(f"{path}: no such file or folder.")
        self._policy, self._limit, self._only = policy, limit, only if place.is_dir() else None
        self._ripgrep = ripgrep or host_program("rg", policy.root)
        self._start = "." if place == policy.root else f"./{place.relative_to(policy.root)}"

    async def files(self) -> list[str]:
        def parse(record: str) -> str | None:
            return record[2:] if self._wanted(record) else None

        return await self._run(["--files"], [], b"\0", parse)

    async def lines(self, pattern: str, literal: bool) -> list[Match]:
        def parse(record: str) -> Match | None:
            file, _, rest = record.partition("\0")
            if _CUT_SHORT in file:
                file, rest = file.partition(_CUT_SHORT)[0], "0:[Searched only up to a NUL byte. Give it as `path`.]"
            number, _, text = rest.partition(":")
            return (file[2:], int(number), text.rstrip("\r")) if number.isdecimal() and self._wanted(file) else None

        kind = "--fixed-strings" if literal else "--no-fixed-strings"
        whole = ["--text"] if (self._policy.root / self._start).is_file() else []
        return await self._run([*_LINES, *whole, kind, f"--regexp={pattern}"], [kind, pattern], b"\n", parse)

    def _wanted(self, file: str) -> bool:
        if self._only and not self._only.matches(file, len(self._start) + 1):
            return False
        return file.startswith("./") and not self._policy.hides(file[2:])

    @contextmanager
    def _command(self, flags: list[str], plain: list[str]) -> Iterator[list[str]]:
        if not self._ripgrep:
            yield [sys.executable, "-I", "-S", str(Path(__file__).with_name("plain_search.py")), self._start, *plain]
            return
        command = [self._ripgrep, *_EVERY_SEARCH, *flags]
        if self._start == "." and checkout_of(self._policy.root) == self._policy.root:
            command.append("--no-ignore-parent")  # the rules above are not this project's, and they cost time
        # A file type and ignore rules rank below .gitignore, whereas --glob would bring back what that leaves out.
        names, globs = (self._only.names, self._only.rough) if self._only else ([], [])
        command += [word for name in names for word in (f"--type-add=wanted:{name}", "--type=wanted")]
        if globs == [f"**/{name}" for name in names]:
            yield [*command, self._start]
            return
        import tempfile

        # Ignore the files with these names, except those that the globs match.
        rules = [*names, *(f"!{name}/" for name in names), *(f"!{glob}" for glob in globs)]
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="flue-") as file:
            print(*rules, sep="\n", file=file, flush=True)
            yield [*command, f"--ignore-file={file.name}", self._start]

    async def _run(self, flags: list[str], plain: list[str], end: bytes, parse: Callable[[str], T | None]) -> list[T]:
        """In parallel, results come in any order, so all are needed. Where they abound, a search in order is short."""
        many = self._limit * _SURPLUS if self._ripgrep else self._limit
        command: list[str]
        with self._command(flags, plain) as command:
            found = await self._collect(command, end, parse, many)
            if self._ripgrep and len(found) == many:
                found = await self._collect([*command, "--sort=path"], end, parse, self._limit)
        return sorted(found)[: self._limit]

    async def _collect(self, command: list[str], end: bytes, parse: Callable[[str], T | None], limit: int) -> list[T]:
        found: list[T] = []
        pending = start = b""

        def take(data: bytes) -> bool:
            nonlocal pending, start
            start = start or data
            whole, _, pending = (pending + data).rpartition(end)
            for record in whole.decode(errors="replace").split(end.decode()):
                if (item := parse(record)) is not None:
                    found.append(item)
                    if len(found) >= limit:
                        return True
            return False

        code = await stream(command, child_environment({}), SEARCH_SECONDS, take, cwd=self._policy.root)
        if code == TIMED_OUT:
            raise ToolError(f"The search took over {SEARCH_SECONDS:g} s. Narrow it with `path`.")
        # Status 2 without a message only means that some file could not be read.
        if code > 2 or (code == 2 and start and b"\0" not in start):
            reason = start.decode(errors="replace").strip() or f"{os.path.basename(command[0])} exited with {code}"
            raise ToolError(f"The search failed: {reason}")
        return found
