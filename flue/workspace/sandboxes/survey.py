"""One walk through a workspace, to find what the path policy knows only by name."""

import os
from collections.abc import Iterable
from pathlib import Path

from flue.project.settings_files import SETTINGS_NAMES
from flue.workspace.sandboxes.policy import DEPENDENCY_FOLDERS, HIDDEN_FOLDERS, is_secret_name

_SPECIAL_NAMES = frozenset({".git", *HIDDEN_FOLDERS, *DEPENDENCY_FOLDERS, *SETTINGS_NAMES})


class Survey:
    def __init__(self, folders: Iterable[Path], *, deep: bool = True) -> None:
        """Without `deep`, only the top of each folder is looked at."""
        self.secrets: list[Path] = []
        """Files with a secret's name. Some of them may be committed, and so not hidden."""
        self.hidden_folders: list[Path] = []
        self.settings: list[Path] = []
        self.checkouts: list[Path] = []
        """The folders that have a `.git`."""
        waiting = [str(folder) for folder in folders]
        while waiting:
            subfolders = self._look_in(waiting.pop())
            if deep:
                waiting += subfolders

    def _look_in(self, folder: str) -> list[str]:
        """Note what the folder holds, and give the subfolders that need a look."""
        subfolders = []
        try:
            if not os.access(folder, os.X_OK):
                raise PermissionError
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name in _SPECIAL_NAMES:
                        self._note(Path(entry))
                    elif entry.is_dir(follow_symlinks=False):
                        subfolders.append(entry.path)
                    elif is_secret_name(entry.name):
                        self.secrets.append(Path(entry))
        except PermissionError:  # The folder may hold anything, and a command could change its mode.
            self.hidden_folders.append(Path(folder))
        except OSError:  # It was removed meanwhile.
            pass
        return subfolders

    def _note(self, path: Path) -> None:
        if path.name == ".git":
            self.checkouts.append(path.parent)
        if path.name in HIDDEN_FOLDERS:
            self.hidden_folders.append(path)
        if path.name in SETTINGS_NAMES:
            self.settings.append(path)
        if is_secret_name(path.name):
            self.secrets.append(path)
