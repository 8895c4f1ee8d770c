"""The workspace tools of one agent. A method's docstring is what the model reads, so each word there costs tokens."""

import asyncio
import itertools
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, BinaryIO

from msgspec import Meta
from msgspec.structs import replace

from flue._util.concurrency import in_thread
from flue._util.redaction import MASK, mask
from flue._util.text import digest, fix_surrogates
from flue.authoring.tools import Tool, ToolContext, ToolError, tool_from
from flue.envelope import CallSummary
from flue.inputs import TEXT_BYTES
from flue.interfaces.sandbox import TIMED_OUT
from flue.messages import Image
from flue.workspace.context.guides import FolderGuides
from flue.workspace.context.loading import Context
from flue.workspace.sandboxes.files import inside
from flue.workspace.sandboxes.git import blob_id, checkout_of
from flue.workspace.sandboxes.globs import Glob
from flue.workspace.sandboxes.interface import Match, ToolSandbox
from flue.workspace.tools import NAMES, LineNumber, os_errors_as_results
from flue.workspace.tools.editing import Replacement, replace_each, replace_whole
from flue.workspace.tools.git import GitCommand, ReadOnlyGit
from flue.workspace.tools.output import OUTPUT_BYTES, listing, start_and_end
from flue.workspace.tools.reading import PAGE_BYTES, PAGE_LINES, read_lines, read_page

READ_ONLY = ("read", "grep", "glob", "git")
MAX_MATCHES = 100
MAX_PATHS = 1000

_MATCH_WIDTH = 400
_FIRST_SIGNS_OF_LIFE = (3, 10)  # seconds after a command's start
_SIGN_OF_LIFE_INTERVAL = 30
_CHANGE_OF_FOLDER = re.compile(r"""(?:^|[;&|(\n])\s*cd\s+["']?([\w./@+-]+)""")

Location = Annotated[str, "Relative to the workspace, or absolute."]


class Toolbox:
    def __init__(
        self,
        sandbox: ToolSandbox,
        context: Context,
        seen: dict[str, str],
        finished_calls: Callable[[], Sequence[CallSummary]],
    ) -> None:
        """`seen` has a digest of each file as the run last read or wrote it. An agent shares it with its subagents.

        `finished_calls` also covers the part of the run before a pause or a crash.
        """
        self._finished_calls = finished_calls
        self._sandbox = sandbox
        self._policy = context.policy
        self._deny_rules = context.deny_rules
        self._guides = FolderGuides(context.policy, context.guides)
        self._seen = seen

    def tools(self) -> list[Tool]:
        return [replace(tool_from(getattr(self, name)), read_only=name in READ_ONLY) for name in NAMES]

    async def read(self, path: Location, offset: LineNumber = 1, limit: LineNumber = PAGE_LINES) -> str | Image:
        """Read a text file (at most 2,000 lines or 50 KB, each after its number and a tab), an image or a folder."""
        place = self._absolute(path)
        self._deny_rules.check_path("read", place)
        room = PAGE_BYTES - self._guides.size(place)

        def reader(file: BinaryIO) -> str | Image:
            version = _version_of(file)
            page = read_page(file, name=path, offset=offset, limit=limit, numbered=True, room=room)
            self._seen[place] = version
            return page

        with os_errors_as_results(path):
            try:
                page = await self._sandbox.scan(path, reader)
            except IsADirectoryError:
                page = await self._list_folder(path, offset, limit, room)
        return page if isinstance(page, Image) else page + self._guides.take(place)

    async def write(self, path: Location, content: str) -> str:
        """Make a file and the folders above it, or replace one that you have read. To change a part, use edit."""
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder. Write a file in it, and the folder is made.")
        place = self._absolute(path)
        self._deny_rules.check_path("write", place)
        data = b""

        def change(old: bytes | None) -> bytes:
            nonlocal data
            if old is None and MASK in path:
                raise ToolError(
                    f"Nothing was done: {MASK} stands for a secret. In bash, a wildcard can take its place."
                )
            if MASK in content:
                before = (old or b"").decode(errors="replace")
                if content.count(MASK) > before.count(MASK) or mask(before) != before:
                    raise _mask_error()
            data = replace_whole(old or b"", fix_surrogates(content))
            if old and old != data:
                self._require_seen(path, old)
            return data

        with os_errors_as_results(path):
            await self._sandbox.update(path, change)
        self._seen[place] = blob_id(data)
        return f"Wrote {len(data):,} bytes to {path}.{self._guides.take(place)}"

    async def edit(
        self,
        path: Location,
        old_text: str = "",
        new_text: str | None = None,
        replace_all: bool = False,
        edits: Annotated[Sequence[Replacement], "Several replacements, made in order: all or none."] = (),
    ) -> str:
        """Replace `old_text`, which must be in the file exactly, and only once unless `replace_all` is set."""
        replacements = list(edits)
        if old_text or new_text or not edits:
            if new_text is None:
                raise ToolError("Give old_text and new_text, or else edits.")
            replacements.insert(0, Replacement(old_text, new_text, replace_all))
        if any(item.new_text.count(MASK) > item.old_text.count(MASK) for item in replacements):
            raise _mask_error()
        place = self._absolute(path)
        self._deny_rules.check_path("edit", place)
        count = 0
        seen = None

        def change(old: bytes | None) -> bytes:
            nonlocal count, seen
            if old is None:
                raise FileNotFoundError
            new, count = replace_each(old, replacements)
            seen = blob_id(new) if self._seen.get(place) == blob_id(old) else None
            return new

        with os_errors_as_results(path):
            await self._sandbox.update(path, change)
        if seen:  # only now, because the sandbox may refuse the change
            self._seen[place] = seen
        return f"Edited {path}: {count} replacement{'s' * (count != 1)}.{self._guides.take(place)}"

    async def bash(
        self, context: ToolContext, command: str, timeout: Annotated[float, Meta(gt=0, le=86_400), "In seconds."] = 120
    ) -> str:
        """Run a command in a new shell in the workspace, without input or a terminal.

        What it starts in the background lasts until the run ends. Long output is cut, and saved whole in a file.
        """
        if MASK in command:
            raise _mask_error()
        _refuse_nul(command)
        self._deny_rules.check_command(command)
        deadline = time.monotonic() + timeout
        with os_errors_as_results("the command"), _signs_of_life(context):
            done = await self._sandbox.exec(fix_surrogates(command), timeout)
        output = mask(fix_surrogates(done.output))
        if len(output.encode()) > OUTPUT_BYTES:
            output = start_and_end(output, await self._save(output, command))
        guides = "".join(self._guides.take(self._absolute(folder)) for folder in _CHANGE_OF_FOLDER.findall(command))
        if not done.exit_code:
            return output + guides
        # A command may exit with the code of a timeout by itself.
        timed_out = done.exit_code == TIMED_OUT and time.monotonic() >= deadline
        reason = f": timed out; the limit was {timeout:g} s" if timed_out else ""
        raise ToolError(f"{output.rstrip()}\n[exit code {done.exit_code}{reason}]{guides}".lstrip("\n"))

    async def grep(
        self,
        pattern: Annotated[str, "A regular expression for one line. Start it with (?i) to ignore case."],
        path: Location = ".",
        include: Annotated[str, "Search only files that match this glob, such as *.py or *.{js,ts}."] = "",
        literal: Annotated[bool, "Take the pattern as plain text."] = False,
        context: Annotated[int, Meta(ge=0, le=100), "Lines to show around each match."] = 0,
    ) -> str:
        """Search the content of files. Gives up to 100 path:line:text.

        A file that git ignores or that holds a NUL byte is searched only if you give it as `path`.
        """
        _refuse_nul(pattern)
        place = self._absolute(path)
        self._deny_rules.check_path("grep", place)
        with os_errors_as_results("the search"):
            only = Glob(include) if include else None
            found = await self._sandbox.grep(fix_surrogates(pattern), path, only, literal, MAX_MATCHES + 1)
        allowed = [match for match in found if not self._is_denied(match[0])]
        if context:
            items = await self._with_context(allowed, context)
        else:
            items = [_result_line(file, number, text, ":") for file, number, text in allowed]
        guides = self._guides.take(place)
        room = PAGE_BYTES - len(guides.encode())
        return listing(items, MAX_MATCHES, "matches", room, has_more=len(found) > MAX_MATCHES) + guides

    async def glob(self, pattern: str, path: Location = ".") -> str:
        """List up to 1,000 files that git does not ignore. `*.py` matches at any depth, `src/**/*.py` under src.

        The pattern starts at `path`. To look in a folder that git ignores, give that folder as `path`.
        """
        pattern = fix_surrogates(pattern)
        if inside(pattern, self._sandbox.cwd):
            pattern = "/" + pattern.removeprefix(self._sandbox.cwd)
            path = "."
        self._deny_rules.check_path("glob", self._absolute(path))
        with os_errors_as_results("the search"):
            found = await self._sandbox.glob(Glob(pattern), path, MAX_PATHS + 1)
        allowed = [file for file in found if not self._is_denied(file)]
        return listing(allowed, MAX_PATHS, "files", has_more=len(found) > MAX_PATHS)

    async def git(
        self,
        command: GitCommand,
        revision: Annotated[str, "A commit or a range, such as HEAD~2 or main...HEAD."] = "",
        path: Location = ".",
    ) -> str:
        """Look at the repository: its status, a diff (by default all uncommitted changes), the log, or one commit."""
        policy = self._policy
        if not policy:
            raise ToolError("git can only look at a workspace on the machine that flue runs on.")
        place = policy.locate(path)
        if not inside(place, policy.root):
            raise ToolError(f"{path} is outside the workspace. Give a path inside it.")
        self._deny_rules.check_path("read", str(place))
        within = os.path.relpath(place, policy.root)

        def is_hidden(file: str) -> bool:
            return policy.hides(file) or self._is_denied(file)

        def look() -> str:
            git = ReadOnlyGit(policy.root, checkout_of(policy.root))
            if command == "status":
                return git.status(within)
            if command == "log":
                return git.log(revision, within)
            if command == "show":
                return git.show(revision, within, is_hidden)
            return git.diff(revision, within, is_hidden) or "No differences."

        with os_errors_as_results("git"):
            output = mask(fix_surrogates(await in_thread(look)))
        return listing(output.rstrip("\n").split("\n"), PAGE_LINES, "lines")

    def _absolute(self, path: str) -> str:
        expanded = os.path.expanduser(path) if path.startswith("~/") else path
        return posixpath.normpath(posixpath.join(self._sandbox.cwd, expanded))

    def _require_seen(self, path: str, content: bytes) -> None:
        """Refuse to overwrite content that the model has not seen, such as an edit that the user has just saved."""
        place = self._absolute(path)
        if place in self._seen:
            if self._seen[place] != blob_id(content):
                raise ToolError(f"Nothing was done: {path} has changed since you last saw it. Read it again first.")
            return
        earlier = (call for call in self._finished_calls() if call.name in ("read", "write") and not call.is_error)
        if not any(self._absolute(str(call.args.get("path"))) == place for call in earlier):
            raise ToolError(f"Nothing was done: {path} exists, and you have not read it. Read it first.")

    def _is_denied(self, file: str) -> bool:
        return self._deny_rules.hides(self._absolute(file))

    async def _list_folder(self, path: str, offset: int, limit: int, room: int) -> str:
        names = [name for name in await self._sandbox.list_folder(path) if not self._is_denied(f"{path}/{name}")]
        if not names:
            return "[The folder is empty.]"
        advice = "Go on with a higher offset, or use glob."
        return listing(names[offset - 1 :], min(limit, MAX_PATHS), "entries", room, advice=advice)

    async def _save(self, output: str, command: str) -> str:
        """Keep all of `output` in a file, and say where. The name depends on nothing that would differ in a replay."""
        name = f"flue-output-{digest(command.replace(self._sandbox.cwd, ''))[:8]}.txt"
        try:
            return f"All of it is in {await self._sandbox.save_output(name, output.encode())}"
        except OSError as error:
            return f"It could not be saved ({error.strerror}), so send it to a file to see the rest"

    async def _with_context(self, matches: list[Match], context: int) -> list[str]:
        """An item for each match, with the lines around it that no other item has. The form is that of `grep -C`."""
        items: list[str] = []
        for file, group in itertools.groupby(matches, lambda match: match[0]):
            matched = {number: text for _, number, text in group}
            wanted = {line for number in matched for line in range(max(number - context, 1), number + context + 1)}
            around: dict[int, str] = {}
            with suppress(OSError, ToolError):  # the file has gone since the search, or has an undecodable name
                around = await self._sandbox.scan(file, partial(read_lines, numbers=wanted))
            around = {number: text for number, text in around.items() if "\0" not in text}
            items += _context_items(file, matched, around)
        if items:
            items[0] = items[0].removeprefix("--\n")
        return items


@contextmanager
def _signs_of_life(context: ToolContext) -> Iterator[None]:
    """Tell the user now and then that a command is still running."""

    async def report() -> None:
        elapsed = 0
        later = itertools.count(_SIGN_OF_LIFE_INTERVAL, _SIGN_OF_LIFE_INTERVAL)
        for seconds in itertools.chain(_FIRST_SIGNS_OF_LIFE, later):
            await asyncio.sleep(seconds - elapsed)
            elapsed = seconds
            context.log(f"still running after {seconds} s")

    task = asyncio.create_task(report())
    try:
        yield
    finally:
        task.cancel()


def _version_of(file: BinaryIO) -> str:
    """A digest of the content, or no text for a file that is too large for `write` to replace."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    version = blob_id(file.read(size)) if size <= TEXT_BYTES else ""
    file.seek(0)
    return version


def _context_items(file: str, matched: dict[int, str], around: dict[int, str]) -> Iterator[str]:
    lines: list[str] = []
    has_match = False
    previous = -2
    for number in sorted(matched.keys() | around.keys()):
        is_new_block = number != previous + 1
        if has_match and (is_new_block or number in matched):
            yield "\n".join(lines)
            lines = []
            has_match = False
        if is_new_block:
            lines.append("--")
        if number in matched:
            lines.append(_result_line(file, number, matched[number], ":"))
            has_match = True
        else:
            lines.append(_result_line(file, number, around[number], "-"))
        previous = number
    yield "\n".join(lines)


def _result_line(file: str, number: int, text: str, separator: str) -> str:
    text = mask(text)
    if len(text) > _MATCH_WIDTH:
        text = text[:_MATCH_WIDTH] + "…"
    return f"{file}{separator}{number}{separator}{text}"


def _mask_error() -> ToolError:
    return ToolError(
        f"Nothing was done: {MASK} stands for a secret that you cannot see, and must not be written in its place."
        " Use edit on the text around it."
    )


def _refuse_nul(text: str) -> None:
    if "\0" in text:
        raise ToolError("A NUL character cannot be passed to a program. Write it as an escape.")
