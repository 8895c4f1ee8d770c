"""`grep` and `glob` on this machine, through ripgrep or its stand-in."""

import importlib.util
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from flue._util.processes import child_environment
from flue.authoring.tools import ToolError
from flue.interfaces.sandbox import TIMED_OUT
from flue.workspace.sandboxes.files import inside
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import SEARCH_SECONDS, Match
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.sandboxes.programs import host_program, stream

T = TypeVar("T", str, Match)

_SURPLUS = 5
"""A parallel search is given up once it has found this many times the limit."""
_EVERY_SEARCH = ["--no-config", "--no-messages", "--hidden", "--null", "--no-require-git", "--glob=!.git"]
_LINES = ["--line-number", "--with-filename", "--no-heading", "--crlf", "--max-columns=2000", "--max-columns-preview"]
_BINARY_WARNING = ": WARNING: stopped searching binary file"


class Search:
    """One search under `path` for `limit` results, which are the same every time. `run` starts the search program."""

    def __init__(
        self,
        policy: PathPolicy,
        ripgrep: str | None,
        path: str,
        glob_filter: Glob | None,
        limit: int,
        run: Callable[..., Awaitable[int]] = stream,
    ) -> None:
        place = policy.locate(path)
        if not (place.is_dir() or place.is_file()):
            raise ToolError(f"{path}: no such file or folder.")
        self._policy = policy
        self._limit = limit
        self._run = run
        self._is_one_file = place.is_file()
        self._filter = None if self._is_one_file else glob_filter
        self._ripgrep = ripgrep or host_program("rg", policy.root)
        self._folder = policy.root if inside(place, policy.root) else place.parent
        """Where the search program runs. It prints paths from there, each starting with `./`."""
        self._start = "." if place == self._folder else f"./{place.relative_to(self._folder)}"

    async def files(self) -> list[str]:
        return await self._search(self._command(["--files"], []), b"\0", self._name_if_wanted)

    async def lines(self, pattern: str, literal: bool) -> list[Match]:
        def parse(record: str) -> Match | None:
            file, _, rest = record.partition("\0")
            if _BINARY_WARNING in file:
                file = file.partition(_BINARY_WARNING)[0]
                rest = "0:[Searched only up to a NUL byte. Give it as `path`.]"
            number, _, text = rest.partition(":")
            name = self._name_if_wanted(file)
            return (name, int(number), text.rstrip("\r")) if name and number.isdecimal() else None

        kind = "--fixed-strings" if literal else "--no-fixed-strings"
        even_binary = ["--text"] if self._is_one_file else []
        command = self._command([*_LINES, *even_binary, kind, f"--regexp={pattern}"], [kind, pattern])
        return await self._search(command, b"\n", parse)

    def _name_if_wanted(self, file: str) -> str | None:
        if not file.startswith("./") or (self._filter and not self._filter.matches(file[len(self._start) + 1 :])):
            return None
        if self._folder is self._policy.root:
            return None if self._policy.hides(file[2:]) else file[2:]
        place = os.path.join(self._folder, file[2:])
        return None if self._policy.hides(place) else self._policy.name_of(place)

    def _command(self, ripgrep_flags: list[str], plain_arguments: list[str]) -> list[str]:
        checkout = checkout_of(self._folder)
        if not self._ripgrep:
            program = str(Path(__file__).with_name("plain_search.py"))
            return [sys.executable, "-P", "-S", program, str(checkout), self._start, *plain_arguments]
        command = [self._ripgrep, *_EVERY_SEARCH, *ripgrep_flags]
        if self._start == "." and checkout == self._folder:
            command.append("--no-ignore-parent")  # the rules above are not this project's, and they cost time
        command.append(self._start)
        return _narrowed(command, self._filter) if self._filter else command

    async def _search(self, command: list[str], separator: bytes, parse: Callable[[str], T | None]) -> list[T]:
        """A parallel search must run to its end, since results come in any order.

        If it finds very many, it is repeated in order of path, which can stop at the limit.
        """
        too_many = self._limit * _SURPLUS
        found = await self._collect(command, separator, parse, too_many if self._ripgrep else self._limit)
        if self._ripgrep and len(found) == too_many:
            found = await self._collect([*command, "--sort=path"], separator, parse, self._limit)
        return sorted(found)[: self._limit]

    async def _collect(
        self, command: list[str], separator: bytes, parse: Callable[[str], T | None], limit: int
    ) -> list[T]:
        found: list[T] = []
        unfinished = b""
        first_output = b""

        def take(data: bytes) -> bool:
            nonlocal unfinished, first_output
            first_output = first_output or data
            records, _, unfinished = (unfinished + data).rpartition(separator)
            for record in records.decode(errors="replace").split(separator.decode()):
                if (item := parse(record)) is not None:
                    found.append(item)
                    if len(found) >= limit:
                        return True
            return False

        environment = child_environment({} if self._ripgrep else {"PYTHONPATH": _folder_of_package("pathspec")})
        code = await self._run(command, environment, SEARCH_SECONDS, take, cwd=self._folder)
        if code == TIMED_OUT:
            raise ToolError(f"The search took over {SEARCH_SECONDS:g} s. Narrow it with `path`.")
        # Status 1 means no match, and 2 that some file could not be read. A real failure comes with a message.
        if code > 2 or (code and first_output and b"\0" not in first_output):
            message = first_output.decode(errors="replace").strip()
            raise ToolError(f"The search failed: {message or f'exit code {code}'}")
        return found


def _narrowed(ripgrep: list[str], glob_filter: Glob) -> list[str]:
    """Make a ripgrep command skip most of the files that `glob_filter` does not match.

    File types and ignore files rank below .gitignore, whereas --glob would bring back what .gitignore leaves out.
    """
    ripgrep = [*ripgrep, *(f"--type-add=wanted:{name}" for name in glob_filter.names), "--type=wanted"]
    if glob_filter.coarse == [f"**/{name}" for name in glob_filter.names]:
        return ripgrep
    # Ignore the files with these names, except where the whole glob matches. The rules come through a pipe, because
    # a sandbox does not see the host's temporary files.
    rules = [
        *glob_filter.names,
        *(f"!{name}/" for name in glob_filter.names),
        *(f"!{glob}" for glob in glob_filter.coarse),
    ]
    return ["/bin/sh", "-c", 'printf "%s\\n" "$0" | "$@"', "\n".join(rules), *ripgrep, "--ignore-file=/dev/stdin"]


def _folder_of_package(name: str) -> str:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return str(Path(spec.origin).parents[1])
