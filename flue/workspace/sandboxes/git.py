"""What a sandbox must know about git. It is read from git's files, because git itself would obey their settings."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from flue.workspace.sandboxes.files import content_of, inside, named_in, real

SETTINGS = ("config", "config.worktree", "commondir", "hooks")
"""The entries of a git folder that can make git run a program."""

_INDEX_BYTES = 2**27
_PATH_SETTING = r'(?im)^\s*(hookspath|path)\s*=\s*"?([^"\n#;]+)'


def checkout_of(folder: Path) -> Path:
    """The top of the checkout that `folder` is a part of, else `folder`.

    The home folder does not count, and neither does a parent such as /tmp, where anyone could have planted a `.git`.
    """
    home = real(Path.home())
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git") and not inside(home, candidate):
            is_public = candidate != folder and candidate.stat().st_mode & stat.S_ISVTX
            return folder if is_public else candidate
    return folder


def main_git_folder(checkout: Path) -> Path | None:
    """The repository of a linked work tree or a submodule.

    A stranger's `.git` file could name any folder, so the repository must name the checkout in return.
    """
    link = checkout / ".git"
    own = named_in(link, "gitdir: ")
    if own and own.parent.name == "worktrees" and named_in(own / "gitdir", "") == link:
        return real(own).parent.parent
    if own and named_in(real(own) / "config", r"\tworktree = ") == checkout:
        return real(own)
    return None


def repository_of(checkout: Path) -> Path | None:
    """The folder that holds a checkout's objects, config and hooks."""
    return real(checkout / ".git") if os.path.isdir(checkout / ".git") else main_git_folder(checkout)


def git_folders(repository: Path) -> Iterator[str]:
    """The folders of a repository that hold settings: its own, and those of its work trees and submodules."""
    waiting = [str(repository)]
    while waiting:
        folder = waiting.pop()
        yield folder
        with suppress(OSError):
            yield from (f"{folder}/worktrees/{name}" for name in os.listdir(f"{folder}/worktrees"))
        for module, subfolders, names in os.walk(f"{folder}/modules"):
            if "HEAD" in names and not os.path.islink(f"{folder}/modules"):
                waiting.append(module)
                subfolders.clear()


def settings_of(dot_git: Path) -> list[Path]:
    """Every path from which git takes hooks or config for a checkout, whether or not it exists."""
    settings = [] if os.path.isdir(dot_git) else [dot_git]
    if repository := repository_of(dot_git.parent):
        settings += [Path(folder, name) for folder in git_folders(repository) for name in SETTINGS]
        settings += named_by([repository / "config", *user_config_files()], dot_git.parent)
    return settings


def user_config_files() -> list[Path]:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig"), folder / "git/config"]


def named_by(configs: Iterable[Path], checkout: Path) -> Iterator[Path]:
    """The hooks folders and the included files that these config files name."""
    for config in configs:
        for key, value in re.findall(_PATH_SETTING, os.fsdecode(content_of(config) or b"")):
            start = config.parent if key.lower() == "path" else checkout
            named = start / os.path.expanduser(value.strip())
            if not inside(checkout / ".git", real(named)):
                yield from {real(named), real(named.parent) / named.name}


def blob_id(data: bytes) -> str:
    """The name that git gives to a file's content."""
    import hashlib

    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class Index:
    """Says what git tracks, by searching the bytes of each checkout's index."""

    def __init__(self) -> None:
        self._indexes: dict[Path, bytes] = {}

    def tracks(self, file: Path) -> bool:
        checkout = checkout_of(file.parent)
        return os.fsencode(file.relative_to(checkout)) + b"\0" in self._of(checkout)

    def has_unchanged(self, file: Path) -> bool:
        """Whether git has this very content under this name, so that `git show` gives it to anyone."""
        checkout = checkout_of(file.parent)
        index = self._of(checkout)
        if not index or (data := content_of(file)) is None:
            return False
        entry = re.escape(bytes.fromhex(blob_id(data)))
        if index[4:8] != b"\0\0\0\4":  # Version 4 abbreviates the names.
            entry += b".{2,4}" + re.escape(os.fsencode(file.relative_to(checkout))) + b"\0"
        return re.search(entry, index, re.DOTALL) is not None

    def _of(self, checkout: Path) -> bytes:
        if checkout not in self._indexes:
            folder = named_in(checkout / ".git", "gitdir: ") or checkout / ".git"
            self._indexes[checkout] = content_of(folder / "index", _INDEX_BYTES) or b""
        return self._indexes[checkout]
