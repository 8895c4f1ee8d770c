"""Keeps the shell from making the host's git run a program.

The hooks and config that exist are mounted read-only. A mount cannot protect what does not exist yet, and git knows
nothing of `--trust`, so new ones are checked after each command. They are the only files that flue sets aside.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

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

_SECTION = re.compile(r'\[(\w+)(?: "[^"\\]*")?\]')
_SETTING = re.compile(r"(\w+) = ([^\\\r]*)")
_HARMLESS_KEYS = re.compile(
    r"core\.(autocrlf|bare|eol|filemode|ignorecase|logallrefupdates|precomposeunicode|repositoryformatversion"
    r"|sparsecheckout|sparsecheckoutcone|symlinks)|user\.(name|email)|remote\.(url|fetch|tagopt|mirror)"
    r"|branch\.(remote|merge|rebase)|submodule\.(url|active)|(commit|tag)\.gpgsign|extensions\.objectformat"
    r"|gc\.auto|index\.sparse|init\.defaultbranch|pull\.(ff|rebase)"
)


class GitGuard:
    def __init__(self, checkouts: Sequence[Path], writable: list[Path]) -> None:
        """What the `checkouts` hold now is the user's own."""
        self._writable = writable
        self._own: dict[str, str | None] = {}
        """The user's own settings, each with its target if it is a link."""
        self._named: dict[Path, tuple[object, list[str]]] = {}
        """For each checkout, the signature of its config and the paths that the config names."""
        self._checkouts = set(checkouts)
        for checkout in self._checkouts:
            self._own |= {path: _target(path) for path in self._settings(checkout, everything_is_own=True)}

    @property
    def read_only(self) -> list[str]:
        """The user's own settings, where they exist and are not links."""
        return [path for path, target in self._own.items() if target is None and os.path.lexists(path)]

    def accept(self, checkouts: Sequence[Path]) -> None:
        """Call this when the shell cannot have made what is new."""
        self._own = {path: target for path, target in self._own.items() if os.path.lexists(path)}
        self._own |= {path: _target(path) for path in self._hazards(checkouts, everything_is_own=True)}

    def set_aside(self, checkouts: Sequence[Path], busy: Sequence[tuple[float, float]]) -> list[str]:
        """Rename what could make git run a program, if it was made in a `busy` period. Gives a sentence about each."""
        notes = []
        for path in list(self._hazards(checkouts, everything_is_own=False)):
            with suppress(FileNotFoundError):
                if _changed_during(Path(path), busy):
                    notes.append(_rename(Path(path)))
        return notes

    def _hazards(self, checkouts: Sequence[Path], *, everything_is_own: bool) -> Iterator[str]:
        self._checkouts.update(checkouts)
        for checkout in checkouts:
            for path in self._settings(checkout, everything_is_own=everything_is_own):
                if not self._is_own(path) and not self._is_harmless(Path(path)):
                    yield path

    def _is_own(self, path: str) -> bool:
        return path in self._own and self._own[path] == _target(path)

    def _settings(self, checkout: Path, *, everything_is_own: bool) -> list[str]:
        """What exists, and the shell could write, of all that tells git where a checkout's programs are."""
        dot_git = f"{checkout}/.git"
        paths = [dot_git] if os.path.islink(dot_git) or not os.path.isdir(dot_git) else []
        repository = git.repository_of(checkout)
        if repository and (everything_is_own or not paths or self._is_own(dot_git)):
            for folder in git.git_folders(repository):
                paths += [f"{folder}/{name}" for name in git.SETTINGS]
                paths += filter(_cannot_be_checked, (f"{folder}/worktrees", f"{folder}/modules"))
            if everything_is_own:  # A config that the shell wrote could name any of the user's files.
                self._read_config(repository / "config", checkout)
            paths += self._named.get(checkout, (None, []))[1]
        if any(os.path.lexists(f"{checkout}/{name}") for name in ("objects", "commondir")):
            paths.append(f"{checkout}/HEAD")  # With it, git may take the folder itself for a repository.
        return [path for path in paths if os.path.lexists(path) and inside_any(path, self._writable)]

    def _read_config(self, config: Path, checkout: Path) -> None:
        if checkout not in self._named or self._named[checkout][0] != signature(config):
            named = git.named_by([config, *git.user_config_files()], checkout)
            self._named[checkout] = (signature(config), [str(path) for path in named])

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
        checked = (path for path in self._checkouts if is_real_folder(path / ".git") or self._is_own(f"{path}/.git"))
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
            stays_inside = key == "core.worktree" and inside_any(real(folder / setting[2]), self._writable)
            if not (stays_inside or _HARMLESS_KEYS.fullmatch(key)):
                return False
        return True


def _cannot_be_checked(folder: str) -> bool:
    return os.path.islink(folder) or not os.access(folder, os.R_OK)


def _changed_during(path: Path, periods: Sequence[tuple[float, float]]) -> bool:
    """False only for what the user surely made: the time of a change cannot be set, but a link may lead anywhere."""
    if real(path) != path or path.name in ("worktrees", "modules"):
        return True
    changed = path.lstat().st_ctime
    return any(start <= changed <= end for start, end in periods)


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
