"""Keeps the shell from making the host's git run a program.

The hooks and config that exist are mounted read-only. A mount cannot protect what does not exist yet, and git knows
nothing of `--trust`, so new ones are checked after each command. They are the only files that flue sets aside.
"""

import math
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import (
    content_of,
    inside_any,
    is_real_folder,
    named_in,
    open_folder,
    real,
    signature,
)
from flue.workspace.sandboxes.programs import git_on_host

_CLOCK_SLACK = 0.02
"""File times come from a clock that may lag by some milliseconds."""

_SECTION = re.compile(r'\[(\w+)(?: "[^"\\]*")?\]')
_SETTING = re.compile(r"(\w+) = ([^\\\r]*)")
_HARMLESS_KEYS = re.compile(
    r"core\.(autocrlf|bare|eol|filemode|ignorecase|logallrefupdates|precomposeunicode|repositoryformatversion"
    r"|sparsecheckout|sparsecheckoutcone|symlinks)|user\.(name|email)|remote\.(url|fetch|tagopt|mirror)"
    r"|branch\.(remote|merge|rebase)|submodule\.(url|active)|(commit|tag)\.gpgsign|extensions\.objectformat"
    r"|gc\.auto|index\.sparse|init\.defaultbranch|pull\.(ff|rebase)"
)


class GitGuard:
    """A "setting" here is a path from which git takes hooks or config."""

    def __init__(self, writable: list[Path]) -> None:
        self.writable = writable
        self._users_settings: dict[str, str | None] = {}
        """The settings that the user made, each with its target if it is a link."""
        self._named_by_config: dict[str, list[str]] = {}
        """For each checkout, the hooks folders and the included files that its config names."""
        self._config_signatures: dict[Path, object] = {}
        self._checkouts: set[Path] = set()
        self._busy_periods: dict[float, float] = {0: time.time()}
        """The start and the end of each period in which a process was alive in the sandbox.

        All the time before the run counts too, because the shell can move an old file into place.
        """

    def save(self) -> dict[str, Any]:
        """What the guard knows, as JSON data, without the busy periods."""
        writable = [str(folder) for folder in self.writable]
        return {"writable": writable, "users": dict(self._users_settings), "named": dict(self._named_by_config)}

    @classmethod
    def restore(cls, saved: dict[str, Any], busy_periods: dict[float, float]) -> Self:
        guard = cls([Path(folder) for folder in saved["writable"]])
        guard._users_settings = saved["users"]
        guard._named_by_config = saved["named"]
        guard._busy_periods = busy_periods
        return guard

    @property
    def read_only(self) -> list[str]:
        """The user's settings, where they exist and are not links."""
        return [path for path, target in self._users_settings.items() if target is None and os.path.lexists(path)]

    @property
    def latest_busy_period(self) -> tuple[float, float]:
        return next(reversed(self._busy_periods.items()))

    def begin_busy_period(self) -> None:
        self._busy_periods[time.time() - _CLOCK_SLACK] = math.inf

    def end_busy_period(self) -> None:
        start, _ = self.latest_busy_period
        self._busy_periods[start] = time.time()

    def accept_existing(self, checkouts: Sequence[Path]) -> None:
        """Before the sandbox starts: all settings of these checkouts, and of their submodules, are the user's."""
        for checkout in _with_submodules(checkouts):
            self._checkouts.add(checkout)
            self._users_settings |= {path: _target(path) for path in self._settings(checkout, made_by_user=True)}

    def accept_new(self, checkouts: Sequence[Path]) -> None:
        """After a time in which no process was alive in the sandbox: the settings that are new are the user's."""
        self._users_settings = {path: target for path, target in self._users_settings.items() if os.path.lexists(path)}
        self._users_settings |= {path: _target(path) for path in self._new_hazards(checkouts, made_by_user=True)}

    def set_aside(self, checkouts: Sequence[Path]) -> list[str]:
        """Rename the settings that could run a program and were made in a busy period. Gives a sentence about each."""
        notes = []
        for path in list(self._new_hazards(checkouts, made_by_user=False)):
            with suppress(FileNotFoundError):
                if _changed_during(Path(path), self._busy_periods):
                    notes.append(_rename(Path(path)))
        return notes

    def set_aside_everywhere(self, checkouts: Sequence[Path]) -> list[str]:
        """Like `set_aside`, but also in submodules, which git enters even where a survey does not look."""
        self._checkouts.update(checkouts)
        return [note for checkout in _with_submodules(checkouts) for note in self.set_aside([checkout])]

    def _new_hazards(self, checkouts: Sequence[Path], *, made_by_user: bool) -> Iterator[str]:
        self._checkouts.update(checkouts)
        for checkout in checkouts:
            for path in self._settings(checkout, made_by_user=made_by_user):
                if not self._is_users(path) and not self._is_harmless(Path(path)):
                    yield path

    def _is_users(self, path: str) -> bool:
        return path in self._users_settings and self._users_settings[path] == _target(path)

    def _settings(self, checkout: Path, *, made_by_user: bool) -> list[str]:
        """The checkout's settings that exist and lie where the shell can write."""
        dot_git = f"{checkout}/.git"
        is_pointer = os.path.islink(dot_git) or not os.path.isdir(dot_git)
        paths = [dot_git] if is_pointer else []
        repository = git.repository_of(checkout)
        if repository and (made_by_user or not is_pointer or self._is_users(dot_git)):
            for folder in git.git_folders(repository):
                paths += [f"{folder}/{name}" for name in git.SETTINGS]
                paths += filter(_cannot_be_checked, (f"{folder}/worktrees", f"{folder}/modules"))
            if made_by_user:  # A config that the shell wrote could name any of the user's files.
                self._read_config(repository / "config", checkout)
            paths += self._named_by_config.get(str(checkout), [])
        if any(os.path.lexists(f"{checkout}/{name}") for name in ("objects", "commondir")):
            paths.append(f"{checkout}/HEAD")  # With a HEAD too, git may take the folder itself for a repository.
        return [path for path in paths if os.path.lexists(path) and inside_any(path, self.writable)]

    def _read_config(self, config: Path, checkout: Path) -> None:
        current = signature(config)
        if checkout not in self._config_signatures or self._config_signatures[checkout] != current:
            self._config_signatures[checkout] = current
            named = git.named_by([config, *git.user_config_files()], checkout)
            self._named_by_config[str(checkout)] = [str(path) for path in named]

    def _is_harmless(self, path: Path) -> bool:
        with suppress(OSError):
            status = path.lstat()
            if real(path) != path or path.name in ("worktrees", "modules"):
                return False
            if stat.S_ISDIR(status.st_mode):
                return all(name.endswith(".sample") for name in os.listdir(path))
            content = content_of(path)
            if content is None or status.st_nlink > 1:  # It could be changed later, under its other name.
                return False
            if path.name == "commondir":
                return content == b"../..\n" and path.parent.parent.name == "worktrees"
            if path.name == ".git":
                return content.count(b"\n") == 1 and self._is_checked_folder(named_in(path, "gitdir: "))
            return self._is_harmless_config(os.fsdecode(content), path.parent)
        return False

    def _is_checked_folder(self, folder: Path | None) -> bool:
        """Whether this is where a checked repository keeps a work tree or a submodule."""
        checked = (path for path in self._checkouts if is_real_folder(path / ".git") or self._is_users(f"{path}/.git"))
        repositories = filter(None, map(git.repository_of, checked))
        return any(str(folder) in git.git_folders(repository) for repository in repositories)

    def _is_harmless_config(self, text: str, folder: Path) -> bool:
        section = ""
        for line in filter(None, map(str.strip, text.split("\n"))):
            if header := _SECTION.fullmatch(line):
                section = header[1]
                continue
            setting = _SETTING.fullmatch(line)
            if not setting or "::" in setting[2]:  # An address such as `ext::…` names a program.
                return False
            key = f"{section}.{setting[1]}".lower()
            stays_inside = key == "core.worktree" and inside_any(real(folder / setting[2]), self.writable)
            if not (stays_inside or _HARMLESS_KEYS.fullmatch(key)):
                return False
        return True


def _with_submodules(checkouts: Sequence[Path]) -> Iterator[Path]:
    """Each checkout is given before git is run in it, so that its settings can be set aside first."""
    waiting = list(checkouts)
    seen = set(checkouts)
    while waiting:
        checkout = waiting.pop()
        yield checkout
        if git.may_have_submodules(checkout):
            names = git.submodules_in(git_on_host(["ls-files", "-z", "--stage"], checkout))
            work_tree = os.fsdecode(git_on_host(["rev-parse", "--show-toplevel"], checkout)).removesuffix("\n")
            folders = {real(Path(work_tree or checkout, name)) for name in names} - seen
            seen |= folders
            waiting += [folder for folder in folders if os.path.lexists(folder / ".git")]


def _cannot_be_checked(folder: str) -> bool:
    return os.path.islink(folder) or not os.access(folder, os.R_OK)


def _changed_during(path: Path, periods: Mapping[float, float]) -> bool:
    """Judged by the ctime, which a process cannot set. A link or an unreadable folder always counts as changed."""
    if real(path) != path or path.name in ("worktrees", "modules"):
        return True
    changed = path.lstat().st_ctime
    return any(start <= changed <= end for start, end in periods.items())


def _target(path: str) -> str | None:
    return os.readlink(path) if os.path.islink(path) else None


def _rename(path: Path) -> str:
    """If a link leads to `path`, the link is renamed, since what it leads to may be the user's."""
    path = next((folder for folder in reversed(path.parents) if folder.is_symlink()), path)
    new_name = f"{path.name}.refused-{os.urandom(3).hex()}"
    with open_folder(path.parent) as folder:
        if not os.access(".", os.W_OK, dir_fd=folder):
            os.chmod(f"/proc/self/fd/{folder}", 0o700)
        os.rename(path.name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
    return f"{path} is new and could make git run a program on the host, so it was renamed to {new_name}."
