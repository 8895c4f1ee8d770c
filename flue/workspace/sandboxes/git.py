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
_SUBMODULE_MODE = (0o160000).to_bytes(4, "big")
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
    folder = named_in(link, "gitdir: ")
    if folder and folder.parent.name == "worktrees" and named_in(folder / "gitdir", "") == link:
        return real(folder).parent.parent
    if folder and named_in(real(folder) / "config", r"\tworktree = ") == checkout:
        return real(folder)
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


def work_tree_links(repository: Path) -> Iterator[Path]:
    """The `.git` file of each linked work tree that still exists."""
    for folder in map(Path, git_folders(repository)):
        link = named_in(folder / "gitdir", "") if folder.parent.name == "worktrees" else None
        if link and link.name == ".git" and os.path.lexists(link):
            yield link


def submodules_in(staged: bytes) -> list[str]:
    """The paths of the submodules in the output of `git ls-files -z --stage`."""
    return [os.fsdecode(name) for name in re.findall(rb"\x00160000 [^\t]*\t([^\0]+)", b"\0" + staged)]


def may_have_submodules(checkout: Path) -> bool:
    """A quick look for a submodule's mode in the index, which may be split into several files."""
    folder = _own_git_folder(checkout)
    if not os.access(folder, os.R_OK):
        return True
    indexes = (content_of(file, _INDEX_BYTES) for file in folder.glob("*index*"))
    return any(index is None or _SUBMODULE_MODE in index for index in indexes)


def _own_git_folder(checkout: Path) -> Path:
    """The folder that holds a checkout's index and HEAD."""
    return named_in(checkout / ".git", "gitdir: ") or checkout / ".git"


def settings_of(dot_git: Path) -> list[Path]:
    """Every path from which git takes hooks or config for a checkout, whether or not it exists."""
    settings = [] if os.path.isdir(dot_git) else [dot_git]
    if repository := repository_of(dot_git.parent):
        settings += [Path(folder, name) for folder in git_folders(repository) for name in SETTINGS]
        settings += named_by([repository / "config", *user_config_files()], dot_git.parent)
    return settings


def user_config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")


def user_config_files() -> list[Path]:
    return [Path(os.environ.get("GIT_CONFIG_GLOBAL") or Path.home() / ".gitconfig"), user_config_folder() / "config"]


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
        return os.fsencode(file.relative_to(checkout)) + b"\0" in self._index_of(checkout)

    def has_unchanged(self, file: Path) -> bool:
        """Whether git has this very content under this name, so that `git show` gives it to anyone."""
        checkout = checkout_of(file.parent)
        index = self._index_of(checkout)
        if not index or (data := content_of(file)) is None:
            return False
        entry = re.escape(bytes.fromhex(blob_id(data)))
        if index[4:8] != b"\0\0\0\4":  # Version 4 abbreviates the names.
            entry += b".{2,4}" + re.escape(os.fsencode(file.relative_to(checkout))) + b"\0"
        return re.search(entry, index, re.DOTALL) is not None

    def _index_of(self, checkout: Path) -> bytes:
        if checkout not in self._indexes:
            self._indexes[checkout] = content_of(_own_git_folder(checkout) / "index", _INDEX_BYTES) or b""
        return self._indexes[checkout]
