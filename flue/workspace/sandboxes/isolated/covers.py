"""Covers: the mounts that hide a file, or make it read-only, inside the sandbox.

A mount belongs to a file and not to its name. It moves along when the shell renames a folder above it, and it is gone
when the host replaces the file, as editors and git do. So the missing covers are worked out before each command.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import inside, inside_any, is_real_folder, real, signature
from flue.workspace.sandboxes.isolated.container import Mount
from flue.workspace.sandboxes.isolated.layout import SUPPORT, Layout
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.sandboxes.survey import Survey

EMPTY_FOLDER = "empty"
_SOCKET = re.compile(rb"(?m)^(?:\S+ +){7}(/(?!dev/|proc/).+)$")


class Covers:
    def __init__(self, policy: PathPolicy, layout: Layout) -> None:
        self._policy = policy
        self._layout = layout
        self.hidden: set[str] = set()
        self.stand_ins: dict[str, str] = {}
        """For a hidden file that git tracks, a file with its committed content, so that git sees no change."""
        self._committed: set[Path] = set()
        """The files that have a secret's name but are not hidden."""
        self._handled: set[str | Path] = set()
        """The paths that were passed to `_hide`, whether or not they needed a cover."""
        self._hide(policy.hidden)
        self._known_by_path = [*self.hidden, *map(str, policy.hidden_by_prefix())]

    def add(self, survey: Survey) -> None:
        """Hide what the survey found, and each committed secret file that the user has changed since."""
        self._hide([*survey.hidden_folders, *self._policy.hidden_by_prefix()])
        index = git.Index()
        for file in {*survey.secrets, *self._committed} - self._handled:
            if os.path.lexists(file) and self._policy.is_secret(file, index):
                self._hide([file])
            else:
                self._committed.add(file)

    def add_sockets(self) -> None:
        """A socket that can be seen can be connected to, even on a read-only mount and without a network."""
        with suppress(OSError), open("/proc/net/unix", "rb") as table:
            paths = {os.fsdecode(path) for path in _SOCKET.findall(table.read())} - self._handled
            self._hide(path for path in paths if os.path.exists(path) and Path(path).is_socket())

    def accept_edits_to_committed(self) -> None:
        """Call this after a command, so that a committed file such as .env stays readable if the command changed it."""
        for file in self._committed - self._handled:
            if (target := real(file)) in self._policy.committed_secrets and (now := signature(target)):
                self._policy.committed_secrets[target] = now

    def follow_renames(self, mount_points: Mapping[str, str]) -> None:
        """Add the paths to which the shell has moved a hidden file, by renaming a folder above it."""
        sources = ("/null", f"/support/{EMPTY_FOLDER}")
        self.hidden.update(
            path
            for path, source in mount_points.items()
            if (source.endswith(sources) or "/support/committed-" in source) and inside_any(path, self._layout.writable)
        )

    def missing(self, read_only: Iterable[str], mount_points: Mapping[str, str]) -> list[Mount]:
        """The mounts to add."""
        protected = sorted(path for path in set(read_only) - mount_points.keys() if self._is_exposed(path))
        hidden = sorted(path for path in self.hidden - mount_points.keys() if self._is_exposed(path))
        mounts = [Mount("--ro-bind", path, path) for path in protected]
        return mounts + [Mount("--ro-bind", self._cover_for(path), path) for path in hidden]

    def pinned(self, read_only: Iterable[str]) -> set[Path]:
        """The folders that must not be renamed, because a new file could then take the path of a protected one."""
        above = {folder for path in (*read_only, *self._known_by_path) for folder in Path(path).parents}
        writable = self._layout.writable
        return {folder for folder in above - set(writable) if inside_any(folder, writable) and is_real_folder(folder)}

    def _hide(self, paths: Iterable[str | Path]) -> None:
        for path in set(paths) - self._handled:
            self._handled.add(path)
            place = real(path)
            if self._layout.shows(place) and not inside(self._policy.root, place):
                self.hidden.add(str(place))

    def _is_exposed(self, path: str) -> bool:
        if not os.path.exists(path) or os.path.realpath(path) != path:
            return False
        return not any(str(folder) in self.hidden and folder.is_dir() for folder in Path(path).parents)

    def _cover_for(self, path: str) -> str:
        if os.path.isdir(path):
            return f"{SUPPORT}/{EMPTY_FOLDER}"
        return self.stand_ins.get(path, os.devnull)
