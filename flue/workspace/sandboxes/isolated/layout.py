"""The file system that the isolated shell sees: the host's, read-only, without the user's private folders."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from flue._util.processes import CERTIFICATE_VARIABLES
from flue.workspace.sandboxes import git, toolchains
from flue.workspace.sandboxes.files import content_of, inside, inside_any, named_in, outermost, real
from flue.workspace.sandboxes.policy import PathPolicy

SUPPORT = "/run/flue"
"""Where the shell sees, read-only, the files that flue makes for it."""

_PRIVATE = ("/home", "/root", "/run", "/tmp", "/var/tmp")
_SIGNS_OF_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "Cellar")
_CREDENTIAL = re.compile(rb"(?i)token|passw|secret|auth|credential|key|://[^/\s]*@")


class Layout:
    def __init__(self, policy: PathPolicy, scratch: Path, env: Mapping[str, str], needed: Iterable[Path]) -> None:
        """`scratch` is the run's own folder on the host. `needed` are more paths that the shell must see."""
        self._policy = policy
        self._scratch = scratch
        self._home = real(Path.home())
        self.checkout = git.checkout_of(policy.root)
        repositories = [repository for folder in policy.writable if (repository := git.main_git_folder(folder))]
        self.writable = outermost([*policy.writable, *repositories])
        bases = {name: self._tool_folder(name, env) for name in toolchains.FOLDERS}
        # The home folder is hidden whole, because no list of credentials is complete.
        private = {self._home, *map(real, _PRIVATE)}
        caches = _paths_in(env, toolchains.CACHE_VARIABLES)
        programs = [*self._needed_by_commands(env), *policy.readable, *needed]
        for name, folder in toolchains.FOLDERS.items():
            programs += [bases[name] / part for part in folder.programs.split()]
            caches += [bases[name] / part for part in folder.caches.split()]
            if folder.caches:
                private.add(real(bases[name]))
        self._private = [folder for folder in sorted(private) if self._can_replace(folder)]
        """The folders that the shell sees as empty."""
        self._shown = self._exceptions_for([*programs, *caches])
        """The paths in the private folders that the shell sees anyway, read-only."""
        spellings = {spelling for cache in caches for spelling in (cache, real(cache))}
        self.caches = outermost(filter(self._can_overlay, spellings))
        self._pnpm_store = bases["XDG_DATA_HOME"] / "pnpm/store"
        if "PNPM_HOME" in env:
            self._pnpm_store = Path(env["PNPM_HOME"], "store")

    def shows(self, place: str | Path) -> bool:
        """Whether the shell sees the host's file at this path, unless it is covered."""
        return not inside_any(place, self._private) or inside_any(place, [*self.writable, *self._shown])

    def arguments(self, pinned: Iterable[Path]) -> list[str]:
        """bubblewrap's arguments. Later mounts lie over earlier ones. The `pinned` folders cannot be renamed."""
        replacements = {real("/tmp"): self._scratch / "tmp", self._home: self._scratch / "home"}
        words: list[str | Path] = []
        for folder in self._private:
            if folder in replacements:
                words += ["--bind", replacements[folder], folder]
            elif not inside(folder, self._home):
                words += ["--tmpfs", folder]
        for path in self._shown:
            words += ["--ro-bind", path, path]
        # A mount point cannot be renamed, even if it lies under another mount. With the workspace mounted last, files
        # can still be moved in and out of a pinned folder, which a visible mount would prevent.
        for folder in (*self.writable, *sorted(pinned), *self.writable):
            words += ["--bind", folder, folder]
        words += ["--bind", self._scratch / "tmp", self._scratch / "tmp"]  # Searches use the host's paths.
        words += ["--ro-bind", self._scratch / "support", SUPPORT]
        return [str(word) for word in words]

    def home_files(self) -> Iterator[tuple[str, bytes]]:
        """The settings that the shell's home folder starts with."""
        for name in toolchains.SETTINGS_FILES.split():
            content = content_of(self._home / name)
            if content and not _CREDENTIAL.search(content):
                yield name, content
        # pnpm would start a new store in the workspace, since it cannot link across mounts.
        yield ".config/pnpm/rc", b"store-dir=%b\n" % os.fsencode(self._pnpm_store)

    def _tool_folder(self, variable: str, env: Mapping[str, str]) -> Path:
        given = [] if variable == "HOME" else _paths_in(env, variable)
        return given[0] if given else self._home / toolchains.FOLDERS[variable].default

    def _can_replace(self, folder: Path) -> bool:
        return folder.is_dir() and folder != folder.parent and not inside_any(folder, self.writable)

    def _can_overlay(self, cache: Path) -> bool:
        in_the_way = [*self.writable, *self._policy.hidden, self._scratch, *self._private]
        if any(inside(path, cache) for path in in_the_way) or inside_any(cache, self.writable):
            return False
        is_mounted = cache == real(cache) or cache in self._shown  # Any other spelling is a link in the sandbox too.
        return cache.is_dir() and self.shows(cache) and is_mounted

    def _exceptions_for(self, needed: Iterable[Path]) -> list[Path]:
        """The `needed` paths that lie in a private folder, apart from any that would reveal such a folder whole."""
        never_whole = (*self._private, self._home / ".local/share", self._home / ".config")
        shown = set()
        for path in filter(os.path.exists, needed):
            place = real(path)
            if not any(inside(folder, place) for folder in never_whole):
                shown |= {form for form in (Path(os.path.normpath(path)), place) if inside_any(form, self._private)}
        return outermost(path for path in shown if not inside_any(path, self.writable))

    def _needed_by_commands(self, env: Mapping[str, str]) -> Iterator[Path]:
        """What commands need in order to work, wherever it lies."""
        yield from (self.checkout, Path(sys.prefix), Path(sys.base_prefix), real("/etc/resolv.conf"))
        named = _paths_in(env, f"{CERTIFICATE_VARIABLES} {toolchains.PROGRAM_VARIABLES}")
        programs = _paths_in(env, "PATH")
        installations = [
            folder.parent
            for folder in programs
            if any(os.path.exists(folder.parent / sign) for sign in _SIGNS_OF_AN_INSTALLATION)
        ]
        # A path in the workspace could be a link to anything.
        yield from (path for path in (*named, *programs, *installations) if not inside_any(path, self.writable))
        if python := _base_python(env.get("VIRTUAL_ENV")):
            yield python
        if repository := git.main_git_folder(self.checkout):
            yield repository


def _paths_in(env: Mapping[str, str], names: str) -> list[Path]:
    """The absolute paths in the variables with these space-separated names."""
    values = (value for name in names.split() for value in env.get(name, "").split(":"))
    return [Path(value) for value in values if os.path.isabs(value)]


def _base_python(environment: str | None) -> Path | None:
    """The Python behind a virtual environment. The workspace could name any folder, so it must look like a Python."""
    programs = named_in(Path(environment, "pyvenv.cfg"), "home *= *") if environment else None
    return programs.parent if programs and any(real(programs.parent).glob("lib/python3*/os.py")) else None
