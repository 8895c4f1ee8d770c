"""Keeping a new store, which holds unmasked messages, out of the user's commits."""

import os
import re
from contextlib import suppress
from pathlib import Path

_SUFFIXES = ("", "-wal", "-shm", "-journal", "-locks")


def ignore_in_git(database: Path) -> None:
    """If the file is inside a repository, add it to `.git/info/exclude`, which changes none of the user's files."""
    with suppress(OSError):  # a repository that cannot be written to cannot take a commit either
        checkout = next((folder for folder in database.parents if (folder / ".git").exists()), None)
        if checkout is None or _ignores_everything(database.parent):
            return
        name = re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(database.relative_to(checkout))).replace("\n", "?")
        patterns = b"".join(os.fsencode(f"/{name}{suffix}\n") for suffix in _SUFFIXES)
        info = _shared_git_folder(checkout) / "info"
        info.mkdir(exist_ok=True)
        with open(
            os.open(info / "exclude", os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666), "r+b"
        ) as file:
            if patterns not in file.read():
                file.write(b"\n# A store of flue\n" + patterns)


def _ignores_everything(folder: Path) -> bool:
    ignore = folder / ".gitignore"
    return ignore.is_file() and ignore.read_bytes() == b"*\n"


def _shared_git_folder(checkout: Path) -> Path:
    """In a submodule or a linked worktree, `.git` is a file that names the real folder."""
    git = checkout / ".git"
    if git.is_file():
        git = checkout / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
    if (git / "commondir").is_file():
        git = git / os.fsdecode((git / "commondir").read_bytes()).strip()
    return git
