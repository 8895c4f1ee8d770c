"""What a sandbox must know about git. It is read from files, because git on the host would obey them."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flue.workspace.sandboxes.files import content_of, named_in
from flue.workspace.sandboxes.policy import inside, real

_SETTINGS = ("config", "config.worktree", "commondir", "hooks")
_INDEX_BYTES = 2**27
_PATH_SETTING = r'(?im)^\s*(hookspath|path)\s*=\s*"?([^"\n#;]+)'
_HARMLESS_LINE = (
    rb"\[(core|user)\]|bare = false|(filemode|ignorecase|logallrefupdates|symlinks) = \w+"
    rb"|repositoryformatversion = 0|(name|email) = [^\\\r]*"
)


def checkout_of(folder: Path) -> Path:
    """The top of the checkout that `folder` is a part of, else `folder`. The home folder does not count."""
    home = real(Path.home())
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git") and not inside(home, candidate):
            return candidate
    return folder


def main_git_folder(checkout: Path) -> Path | None:
    """Where a linked work tree or a submodule has its repository. The checkout names it, so it must name that too."""
    link = checkout / ".git"
    own = named_in(link, "gitdir: ")
    if own and own.parent.name == "worktrees" and named_in(own / "gitdir", "") == link:
        return real(own).parent.parent
    if own and named_in(real(own) / "config", r"\tworktree = ") == checkout:
        return real(own)
    return None


def settings_of(git: Path) -> list[Path]:
    """What git runs or obeys: hooks and config, those of submodules and work trees, and what the config points to."""
    if not os.path.isdir(git):
        shared = main_git_folder(git.parent)
        return [git, *(_named_by(shared, git.parent) if shared else ())]
    folders = [git, *git.glob("worktrees/*")]
    for folder, subfolders, names in os.walk(git / "modules"):
        if "HEAD" in names:
            folders.append(Path(folder))
            subfolders[:] = ["modules"] if "modules" in subfolders else []
    return [*(folder / name for folder in folders for name in _SETTINGS), *_named_by(git, git.parent)]


def _named_by(git: Path, checkout: Path) -> Iterator[Path]:
    """The hooks folder and the included files."""
    for key, value in re.findall(_PATH_SETTING, os.fsdecode(content_of(git / "config") or b"")):
        start = git if key.lower() == "path" else checkout
        place = real(start / os.path.expanduser(value.strip()))
        if not inside(checkout / ".git", place):
            yield place


def is_plain(git: Path) -> bool:
    """Whether this is a repository as `git init` makes it, with nothing that git on the host would run."""
    config, hooks = git / "config", git / "hooks"
    with suppress(OSError):
        names = set(os.listdir(git))
        text = content_of(config)
        return (
            text is not None
            and names.isdisjoint(("config.worktree", "commondir", "modules", "worktrees"))
            and not any(path.is_symlink() for path in (git, config, hooks))
            and config.stat().st_nlink == 1  # or it could be changed later, under its other name
            and all(re.fullmatch(_HARMLESS_LINE, line.strip()) for line in text.splitlines())
            and ("hooks" not in names or all(name.endswith(".sample") for name in os.listdir(hooks)))
        )
    return False


def tracked_as_they_are(checkout: Path, files: list[Path]) -> list[Path]:
    """Those of `files` whose very content is in git's index, from where `git show` gives it to anyone."""
    if not files:
        return []
    git = named_in(checkout / ".git", "gitdir: ") or checkout / ".git"
    index = content_of(git / "index", _INDEX_BYTES) or b""

    def tracked(file: Path) -> bool:
        data = content_of(file)
        return data is not None and hashlib.sha1(b"blob %d\0%b" % (len(data), data)).digest() in index

    return [file for file in files if not file.is_symlink() and tracked(file)]
