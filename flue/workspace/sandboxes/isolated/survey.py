"""Where the things are that the policy hides or protects. A command may move them, so each gets a new survey."""

import os
from contextlib import suppress
from pathlib import Path

from flue.project.config import CACHE_FOLDER
from flue.workspace.sandboxes import git
from flue.workspace.sandboxes.policy import PROTECTED_NAMES, PathPolicy, inside, is_env_name


class Survey:
    def __init__(self, policy: PathPolicy) -> None:
        self.root = policy.root
        self.checkout = git.checkout_of(self.root)
        self.hidden = list(policy.hidden)
        self.read_only: list[Path] = []
        for path in policy.protected:
            self._protect(path)
        self.pinned = [path for path in (*self.read_only, *self.hidden) if inside(path, self.root)]
        """What is known only by its path, so that the folders above it must not be renamed."""
        env_files = self._walk()
        # Covering a file such as a committed .env.test would hide nothing, and would break `git diff` and `git add`.
        public = git.tracked_as_they_are(self.checkout, [file for file in env_files if file.name != ".env"])
        self.read_only += public
        self.hidden += [file for file in env_files if file not in public]

    def _protect(self, path: Path) -> None:
        """Of a repository only the settings, so that commits can be made."""
        self.read_only += git.settings_of(path) if path.name == ".git" else [path]

    def _walk(self) -> list[Path]:
        """Notes what is known by its name, and gives the env files."""
        env_files = []
        folders, own_git = [str(self.checkout)], str(self.checkout / ".git")
        while folders:
            folder = folders.pop()
            if not os.access(folder, os.R_OK | os.X_OK):  # it may hold anything, and a command could open it up
                self.hidden.append(Path(folder))
                continue
            with suppress(FileNotFoundError), os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name in PROTECTED_NAMES:
                        self._protect(Path(entry))
                    if name == CACHE_FOLDER:
                        self.hidden.append(Path(entry))
                    elif entry.is_dir(follow_symlinks=False):
                        if entry.path != own_git:
                            folders.append(entry.path)
                    elif name[0] == "." and is_env_name(name) and not entry.is_dir():
                        env_files.append(Path(entry))
        return env_files
