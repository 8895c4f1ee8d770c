"""Which files a run has changed, found by comparing the workspace before its first command with the one at its end.

In a checkout, git lists the files that differ from its index, so the others need not be read or even looked at.
"""

import asyncio
import os
import stat
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flue._util.concurrency import in_thread
from flue._util.text import fix_surrogates
from flue.workspace.sandboxes.files import is_real_folder, read_whole, signature
from flue.workspace.sandboxes.git import blob_id, submodules_in
from flue.workspace.sandboxes.policy import DEPENDENCY_FOLDERS, HIDDEN_FOLDERS, PathPolicy

RunGit = Callable[[list[str], Path], Awaitable[bytes | None]]
"""Runs git with these arguments in a folder, and gives its output, or None if it fails."""

_HASHED_FILES = 500
_HASHED_BYTES = 2**20


class _Version(NamedTuple):
    signature: tuple[int, ...] | None = None
    content: str | None = "absent"
    """The mode and the blob's id, as in git's index. None if the file was not read."""


class _Snapshot(NamedTuple):
    staged: set[bytes]
    """The lines of `git ls-files --stage`."""
    unstaged: dict[str, _Version]
    """The files that differ from git's index, or all files if there is none."""


class Changes:
    def __init__(self, policy: PathPolicy, run_git: RunGit) -> None:
        self._policy = policy
        self._run_git = run_git
        self._snapshots: dict[Path, _Snapshot] = {}
        self._written_early: dict[str, _Version] = {}
        """The files that the file tools wrote before the first command, each as it was until then."""
        self._written_later: set[str] = set()

    async def before_first_command(self, folders: list[Path]) -> None:
        for folder in folders:
            self._snapshots[folder] = await self._snapshot(folder)

    def before_write(self, place: Path) -> None:
        if self._snapshots:
            self._written_later.add(str(place))
        elif str(place) not in self._written_early:
            self._written_early[str(place)] = self._version(str(place))

    async def changed_files(self) -> list[str]:
        """Their paths, relative to the workspace."""
        last = {folder: await self._snapshot(folder) for folder in self._snapshots}
        return await in_thread(lambda: self._compare(last))

    def _compare(self, snapshots: dict[Path, _Snapshot]) -> list[str]:
        before = dict.fromkeys(self._written_later, _Version())
        after: dict[str, _Version] = {}
        for folder, last in snapshots.items():
            first = self._snapshots[folder]
            restaged = dict(_parse(folder, line) for line in last.staged ^ first.staged)
            candidates = restaged.keys() | last.unstaged.keys() | self._written_later
            before |= dict.fromkeys(candidates - before.keys(), _Version())
            before |= _staged_versions(folder, first, candidates) | first.unstaged
            after |= last.unstaged
        before |= self._written_early
        changed = (path for path, old in before.items() if _differ(old, after.get(path) or self._version(path)))
        names = (os.path.relpath(path, self._policy.root) for path in changed if not self._policy.hides(path))
        return sorted(map(fix_surrogates, names))

    async def _snapshot(self, folder: Path) -> _Snapshot:
        skipped = [f"--exclude={name}" for name in (*DEPENDENCY_FOLDERS, *HIDDEN_FOLDERS)]
        listing = ["ls-files", "-z", "--modified", "--others", "--exclude-standard", *skipped]
        staged, unstaged = await asyncio.gather(
            self._run_git(["ls-files", "-z", "--stage"], folder), self._run_git(listing, folder)
        )

        def read() -> _Snapshot:
            if not staged or unstaged is None:  # Git knows nothing of this folder.
                return _Snapshot(set(), self._versions(list(_all_files(folder))))
            paths = [f"{folder}/{os.fsdecode(name)}" for name in unstaged.split(b"\0")[:-1]]
            return _Snapshot(set(staged.split(b"\0")[:-1]), self._versions(paths))

        snapshot = await in_thread(read)
        for name in submodules_in(staged or b""):
            if is_real_folder(folder / name) and os.path.exists(folder / name / ".git"):
                snapshot = _with_submodule(snapshot, folder, name, await self._snapshot(folder / name))
        return snapshot

    def _versions(self, paths: list[str]) -> dict[str, _Version]:
        if len(paths) > _HASHED_FILES:
            return {path: _Version(signature(path), None) for path in paths}
        return {path: self._version(path) for path in paths}

    def _version(self, path: str) -> _Version:
        return _Version(signature(path), None) if self._policy.hides(path) else _version(path)


def _with_submodule(snapshot: _Snapshot, folder: Path, name: str, submodule: _Snapshot) -> _Snapshot:
    """Put the files of the submodule at `name` in place of the one entry that git has for it."""
    path = b"\t" + os.fsencode(name)
    staged = {line for line in snapshot.staged if not line.endswith(path)}
    staged |= {line.replace(b"\t", path + b"/", 1) for line in submodule.staged}
    unstaged = snapshot.unstaged | submodule.unstaged
    unstaged.pop(f"{folder}/{name}", None)
    return _Snapshot(staged, unstaged)


def _version(path: str) -> _Version:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return _Version()
    if stat.S_ISDIR(mode):  # Git lists a repository inside the checkout as one entry.
        return _Version(None, "folder")
    content = None
    with suppress(OSError):
        if stat.S_ISLNK(mode):
            content = f"120000 {blob_id(os.fsencode(os.readlink(path)))}"
        else:
            git_mode = "100755" if mode & stat.S_IXUSR else "100644"
            content = f"{git_mode} {blob_id(read_whole(Path(path), _HASHED_BYTES))}"
    return _Version(signature(path), content)


def _differ(old: _Version, new: _Version) -> bool:
    if old.signature and old.signature == new.signature:
        return False
    return old.content is None or old.content != new.content


def _staged_versions(folder: Path, snapshot: _Snapshot, paths: set[str]) -> dict[str, _Version]:
    names = {os.fsencode(path.removeprefix(f"{folder}/")) for path in paths}
    lines = (line for line in snapshot.staged if line.partition(b"\t")[2] in names) if names else ()
    return dict(_parse(folder, line) for line in lines)


def _parse(folder: Path, line: bytes) -> tuple[str, _Version]:
    """A line of `git ls-files --stage`: the mode, the blob's id and the stage, then a tab and the name."""
    details, _, name = os.fsdecode(line).partition("\t")
    return f"{folder}/{name}", _Version(None, details.rpartition(" ")[0])


def _all_files(top: Path) -> Iterator[str]:
    """Without dependencies, virtual environments and caches."""
    for folder, subfolders, names in os.walk(top):
        if folder != str(top) and ("pyvenv.cfg" in names or "CACHEDIR.TAG" in names):
            subfolders.clear()
            continue
        subfolders[:] = set(subfolders) - {".git", *DEPENDENCY_FOLDERS, *HIDDEN_FOLDERS}
        yield from (f"{folder}/{name}" for name in names)
