"""The fence as it applies to one isolated command.

A mount can cover only what exists. What is off limits but absent, or a link, is compared afterwards and put right.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flue.workspace.sandboxes.fence import CACHE, OBEYED, Fence, flue_settings, inside, is_env_name, real
from flue.workspace.sandboxes.files import read_whole

_IN_GIT = ("config", "config.worktree", "commondir", "hooks")


class Guard:
    def __init__(self, fence: Fence) -> None:
        self.root = root = fence.root
        above = (folder for folder in (root, *root.parents) if not inside(real(Path.home()), folder))
        self.repository = next((folder for folder in above if os.path.exists(folder / ".git")), root)
        """The workspace, or the checkout that it is a part of."""
        self.hidden, self.read_only = list(fence.hidden), []
        # Looked for anew each time, because the last command may have moved a folder.
        for path in dict.fromkeys((*fence.protected, *self._walk())):
            self.read_only += git_settings(path) if path.name == ".git" and path.is_dir() else [path]
        own_git = git_settings(root / ".git") if os.path.isdir(root / ".git") else []
        self.pinned = [path for path in (*fence.protected, *fence.hidden, *own_git) if inside(path, root)]
        """What is known by its path, so that the folders above it must not be renamed."""
        # Not the store's files: another run may rightly make those meanwhile.
        watched = [path for path in (*self.read_only, *fence.protected, root / ".env") if inside(path, root)]
        self._before = {path: _state(path) for path in watched}
        self._modes = {folder: _mode(folder) for path in watched for folder in path.parents if inside(folder, root)}
        self._pyproject = _content(root / "pyproject.toml")

    def undo(self) -> list[str]:
        """Set aside what the command made or replaced against the rules, and say so."""
        for folder, mode in sorted(self._modes.items()):
            if mode and _mode(folder) not in (mode, None):  # a closed folder would hide what was made in it
                folder.chmod(mode)
        notes = []
        for path, before in self._before.items():
            if before is not True and _state(path) not in (before, False) and real(path.parent) == path.parent:
                notes.append(self._set_aside(path))
            if isinstance(before, str) and not os.path.lexists(path) and real(path.parent) == path.parent:
                with suppress(FileNotFoundError):
                    path.symlink_to(before)
        now = _content(path := self.root / "pyproject.toml")
        if now != self._pyproject and flue_settings(now) != flue_settings(self._pyproject):
            notes.append(
                self._set_aside(path, "[tool.flue] in ") if os.path.lexists(path) else f"[{path.name} is back]"
            )
            if self._pyproject is not None:
                path.write_bytes(self._pyproject)
        return notes

    def _set_aside(self, path: Path, part: str = "") -> str:
        # Not deleted, in case it was the user who made it meanwhile.
        aside = path.with_name(f"refused-{os.urandom(3).hex()}-{path.name}")
        path.rename(aside)
        name = path.relative_to(self.root)
        return f"[{part}{name} is protected, so what the command wrote there was moved to {aside.name}]"

    def _walk(self) -> Iterator[Path]:
        """Yields what must be read-only, and adds what must be hidden."""
        folders, own_git = [str(self.repository)], str(self.repository / ".git")
        while folders:
            if not os.access(folder := folders.pop(), os.R_OK | os.X_OK):  # the command could open it up
                self.hidden.append(Path(folder))
                continue
            with suppress(FileNotFoundError), os.scandir(folder) as entries:
                for entry in entries:
                    if (name := entry.name) in OBEYED:
                        yield Path(entry)
                    if name == CACHE or (name[0] == "." and is_env_name(name) and not entry.is_dir()):
                        self.hidden.append(Path(entry))
                    elif entry.is_dir(follow_symlinks=False) and entry.path != own_git:
                        folders.append(entry.path)


def git_settings(git: Path) -> list[Path]:
    """What git runs or obeys: hooks and config, those of submodules and work trees, and what the config points to."""
    others = [*git.glob("worktrees/*")]
    for folder, folders, names in os.walk(git / "modules"):
        if "HEAD" in names:
            others.append(Path(folder))
            folders[:] = ["modules"] if "modules" in folders else []
    config = (_content(git / "config") or b"").decode(errors="replace")
    named = re.findall(r'(?im)^\s*(hookspath|path)\s*=\s*"?([^"\n#;]+)', config)
    pointed = [(git if key.lower() == "path" else git.parent) / value.strip() for key, value in named]
    own = [folder / name for folder in (git, *others) for name in _IN_GIT]
    return own + [place for place in map(real, pointed) if not inside(git, place)]


def _state(path: Path) -> str | bool:
    """A link's target, else whether it exists."""
    return os.readlink(path) if os.path.islink(path) else os.path.lexists(path)


def _mode(folder: Path) -> int | None:
    return folder.stat().st_mode if os.path.isdir(folder) and real(folder) == folder else None


def _content(path: Path) -> bytes | None:
    with suppress(OSError):
        return read_whole(real(path))
    return None
