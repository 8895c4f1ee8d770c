"""The six workspace tools."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from flue._util.redaction import MASK, mask
from flue._util.text import fix_surrogates
from flue.authoring.tools import Tool, ToolError, tool_from
from flue.messages import Image
from flue.project.envfile import secrets_of
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import TIMED_OUT, Sandbox
from flue.workspace.sandboxes.policy import inside
from flue.workspace.tools.editing import replace_text, replace_whole
from flue.workspace.tools.reading import PAGE_BYTES, PAGE_LINES, read_page

NAMES = ("read", "write", "edit", "bash", "grep", "glob")
READ_ONLY = ("read", "grep", "glob")
MATCHES = 100
PATHS = 1000
_MATCH_WIDTH = 400

Location = Annotated[str, "Relative to the workspace, or absolute."]
Line = Annotated[int, Meta(ge=1)]


class Tools:
    def __init__(self, sandbox: Sandbox, env_files: list[Path]) -> None:
        """The shell can read `env_files`. They may be a stranger's, so they mask nothing but what it prints."""
        self._sandbox, self._env_files = sandbox, env_files

    def all(self) -> list[Tool]:
        return [replace(tool_from(getattr(self, name)), read_only=name in READ_ONLY) for name in NAMES]

    async def read(self, path: Location, offset: Line = 1, limit: Line = PAGE_LINES) -> str | Image:
        """Read a text file, at most 2,000 lines or 50 KB from line `offset` on, or look at an image."""
        with reported(path):
            return await self._sandbox.scan(path, lambda file: read_page(file, path, offset, limit))

    async def write(self, path: Location, content: str) -> str:
        """Make a file, and the folders above it, or replace one whole. To change a part of a file, use edit."""
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Write a file in it, and the folder is made.")
        data = b""

        def change(old: bytes | None) -> bytes:
            nonlocal data
            if old is None and MASK in path:
                raise ToolError(
                    f"Nothing was done: {MASK} stands for a secret. In bash, a wildcard can take its place."
                )
            if MASK in content:
                before = (old or b"").decode(errors="replace")
                _refuse_mask(content.count(MASK) > before.count(MASK) or mask(before) != before)
            return (data := replace_whole(old or b"", fix_surrogates(content)))

        with reported(path):
            await self._sandbox.update(path, change)
        return f"Wrote {len(data):,} bytes to {path}."

    async def edit(self, path: Location, old_text: str, new_text: str, replace_all: bool = False) -> str:
        """Replace `old_text`, which must be in the file exactly, and only once unless `replace_all` is set."""
        _refuse_mask(new_text.count(MASK) > old_text.count(MASK))
        count = 0

        def change(old: bytes | None) -> bytes:
            nonlocal count
            if old is None:
                raise FileNotFoundError
            new, count = replace_text(old, fix_surrogates(old_text), fix_surrogates(new_text), replace_all)
            return new

        with reported(path):
            await self._sandbox.update(path, change)
        return f"Edited {path}: {count} replacement{'s' * (count != 1)}."

    async def bash(self, command: str, timeout: Annotated[float, Meta(gt=0, le=86_400), "In seconds."] = 120) -> str:
        """Run a command in a new shell in the workspace, and get the end of its output and its exit code.

        It has no input and no terminal, and what it starts in the background ends with it.
        """
        _refuse_mask(MASK in command)
        _refuse_nul(command)
        secrets, deadline = secrets_of(self._env_files), time.monotonic() + timeout
        with reported("the command"):
            done = await self._sandbox.exec(fix_surrogates(command), timeout)
        output = _tail(mask(fix_surrogates(done.output), secrets))
        if not done.exit_code:
            return output
        timed_out = done.exit_code == TIMED_OUT and time.monotonic() >= deadline  # a command may give that code itself
        late = f": timed out; the limit was {timeout:g} s" if timed_out else ""
        raise ToolError(f"{output.rstrip()}\n[exit code {done.exit_code}{late}]".lstrip("\n"))

    async def grep(
        self,
        pattern: Annotated[str, "A regular expression for one line. Start it with (?i) to ignore case."],
        path: Location = ".",
        include: Annotated[str, "Search only files that match this glob, such as *.py or *.{js,ts}."] = "",
        literal: Annotated[bool, "Take the pattern as plain text."] = False,
    ) -> str:
        """Search the content of files. Gives up to 100 path:line:text.

        A file that git ignores or that holds a NUL byte is searched only if you give it as `path`.
        """
        _refuse_nul(pattern)
        with reported("the search"):
            only = Glob(include) if include else None
            found = await self._sandbox.grep(fix_surrogates(pattern), path, only, literal, MATCHES + 1)
        lines = [f"{file}:{number}:{_start(mask(text))}" for file, number, text in found]
        return _listing(lines, MATCHES, "matches")

    async def glob(self, pattern: str, path: Location = ".") -> str:
        """List up to 1,000 files that git does not ignore. `*.py` matches at any depth, `src/**/*.py` under src.

        The pattern starts at `path`. To look in a folder that git ignores, give that folder as `path`.
        """
        pattern = fix_surrogates(pattern)
        if inside(pattern, self._sandbox.cwd):
            pattern, path = "/" + pattern.removeprefix(self._sandbox.cwd), "."
        with reported("the search"):
            return _listing(await self._sandbox.glob(Glob(pattern), path, PATHS + 1), PATHS, "files")


@contextmanager
def reported(what: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ToolError(f"{what}: no such file or folder.") from None
    except IsADirectoryError:
        raise ToolError(f"{what} is a folder. List it with glob.") from None
    except OSError as error:
        advice = " Write it to a file and run that." if error.errno == errno.E2BIG else ""
        raise ToolError(f"{what}: {error.strerror or error}.{advice}") from None


def _refuse_mask(present: bool) -> None:
    if present:
        raise ToolError(
            f"Nothing was done: {MASK} stands for a secret that you cannot see, and must not be written in its place."
            " Use edit on the text around it."
        )


def _refuse_nul(text: str) -> None:
    if "\0" in text:
        raise ToolError("A NUL character cannot be passed to a program. Write it as an escape.")


def _tail(output: str) -> str:
    if len(data := output.encode()) <= PAGE_BYTES:
        return output
    end = data[-PAGE_BYTES:].decode(errors="ignore")
    note = "[truncated: only the end of the output is shown. For the rest, send it to a file and use read or grep.]"
    first_whole_line = end.find("\n", 0, 1000) + 1
    return f"{note}\n{end[first_whole_line:]}"


def _start(line: str) -> str:
    return line if len(line) <= _MATCH_WIDTH else line[:_MATCH_WIDTH] + "…"


def _listing(lines: list[str], limit: int, things: str) -> str:
    shown, size = [], 0
    for line in lines[:limit]:
        if (size := size + len(line.encode()) + 1) <= PAGE_BYTES:
            shown.append(line)
    if len(shown) < len(lines):
        shown.append(f"[truncated at {len(shown):,} {things}; there are more. Narrow the pattern or the path.]")
    return "\n".join(shown) or f"No {things} found."
