"""A mount can cover only what exists. What is off limits but absent, or a link, is put right after the command."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from flue.project.config import CACHE_FOLDER
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.files import content_of
from flue.workspace.sandboxes.isolated.survey import Survey
from flue.workspace.sandboxes.policy import flue_settings, inside, is_real_folder

_CONFIGS = "flue.config.*"  # any but the real one stops every later run


class Guard:
    """Remembers how things stood before one command."""

    def __init__(self, survey: Survey) -> None:
        self._root = root = survey.root
        # Not the store's files: another run may rightly make those meanwhile.
        known = dict.fromkeys((root / ".git", *survey.read_only, root / ".env"))
        watched = [path for path in known if inside(path, root)]
        self._absent = [path for path in watched if not os.path.lexists(path)]
        self._links = {path: target for path in watched if (target := _target(path))}
        folders = {folder for path in watched for folder in path.parents if inside(folder, root)}
        self._modes = {folder: folder.stat().st_mode for folder in sorted(folders) if is_real_folder(folder)}
        self._configs = set(root.glob(_CONFIGS))
        self._pyproject = content_of(root / "pyproject.toml")

    def undo(self) -> list[str]:
        """Set aside what the command made or replaced against the rules, and say so."""
        self._reopen_folders()
        return [*self._undo_new_files(), *self._undo_changed_links(), *self._undo_changed_settings()]

    def _reopen_folders(self) -> None:
        """A closed folder would hide what was made in it."""
        for folder, mode in self._modes.items():
            if is_real_folder(folder) and folder.stat().st_mode != mode:
                folder.chmod(mode)

    def _undo_new_files(self) -> list[str]:
        configs = sorted(set(self._root.glob(_CONFIGS)) - self._configs)
        made = (path for path in (*self._absent, *configs) if os.path.lexists(path) and is_real_folder(path.parent))
        return [self._set_aside(path) for path in made if not (path.name == ".git" and git.is_plain(path))]

    def _undo_changed_links(self) -> list[str]:
        notes = []
        for path, target in self._links.items():
            if _target(path) != target and is_real_folder(path.parent):
                if os.path.lexists(path):
                    notes.append(self._set_aside(path))
                path.symlink_to(target)
        return notes

    def _undo_changed_settings(self) -> list[str]:
        path = self._root / "pyproject.toml"
        now = content_of(path)
        if now == self._pyproject or flue_settings(now) == flue_settings(self._pyproject):
            return []
        notes = [self._set_aside(path, "[tool.flue] in ")] if os.path.lexists(path) else []
        if self._pyproject is not None:
            path.write_bytes(self._pyproject)
            notes.append(f"[All of {path.name} is as it was before the command.]")
        return notes

    def _set_aside(self, path: Path, part: str = "") -> str:
        # Not deleted, in case it was the user who made it meanwhile.
        aside = _cache_in(self._root) / f"refused-{os.urandom(3).hex()}-{path.name}"
        if is_real_folder(path):
            path.chmod(0o700)  # a closed folder cannot be moved to another
        shutil.move(path, aside)
        return (
            f"[{part}{path.relative_to(self._root)} is protected, so what the command wrote there was moved to"
            f" {aside.relative_to(self._root)}. Tell the user. If git wrote it, do not commit the file as it now is.]"
        )


def _cache_in(root: Path) -> Path:
    """No tool reads it, and git ignores it. If there was none, the command may have put anything in its place."""
    if not is_real_folder(cache := root / CACHE_FOLDER):
        cache.unlink(missing_ok=True)
        cache.mkdir()
    cache.chmod(0o700)
    with suppress(FileExistsError), open(cache / ".gitignore", "x") as ignore:
        ignore.write("*\n")
    return cache


def _target(path: Path) -> str | None:
    with suppress(OSError):
        return os.readlink(path)
    return None
