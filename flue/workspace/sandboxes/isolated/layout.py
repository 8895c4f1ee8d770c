"""The file system that the isolated shell sees: the host's, read-only, without the user's private folders."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from flue._util.processes import CERTIFICATES
from flue.workspace.sandboxes import git, toolchains
from flue.workspace.sandboxes.files import content_of, inside, inside_any, named_in, outermost, real
from flue.workspace.sandboxes.policy import PathPolicy

SUPPORT = "/run/flue"
"""Where the shell sees, read-only, the files that flue makes for it."""

_PRIVATE = ("/home", "/root", "/run", "/tmp", "/var/tmp")
_INSTALLATIONS = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "Cellar")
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
        bases = {name: self._base(name, env) for name in toolchains.FOLDERS}
        # The home folder is hidden whole, because no list of credentials is complete.
        with_credentials = [base for name, base in bases.items() if toolchains.FOLDERS[name][2]]
        private = {self._home, *map(real, _PRIVATE), *(real(base) for base in with_credentials)}
        self._private = [folder for folder in sorted(private) if self._can_replace(folder)]
        caches = [*_parts(bases, 2), *_paths_in(env, toolchains.CACHE_VARIABLES)]
        programs = [*_parts(bases, 1), *self._needed(env), *policy.readable, *needed]
        self._shown = self._shown_again([*programs, *caches])
        forms = {form for cache in caches for form in (cache, real(cache))}
        self.caches = outermost(filter(self._can_overlay, forms))
        self._pnpm_store = bases["XDG_DATA_HOME"] / "pnpm/store"
        if "PNPM_HOME" in env:
            self._pnpm_store = Path(env["PNPM_HOME"], "store")

    def shows(self, place: str | Path) -> bool:
        """Whether the shell sees the host's file at this path, unless it is covered."""
        return not inside_any(place, self._private) or inside_any(place, [*self.writable, *self._shown])

    def arguments(self, pinned: Iterable[Path]) -> list[str]:
        """bubblewrap's arguments, in which later mounts lie over earlier ones. The `pinned` cannot be renamed."""
        own = {real("/tmp"): self._scratch / "tmp", self._home: self._scratch / "home"}
        words: list[str | Path] = []
        for folder in self._private:
            if folder in own:
                words += ["--bind", own[folder], folder]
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

    def _base(self, variable: str, env: Mapping[str, str]) -> Path:
        given = [] if variable == "HOME" else _paths_in(env, variable)
        return given[0] if given else self._home / toolchains.FOLDERS[variable][0]

    def _can_replace(self, folder: Path) -> bool:
        return folder.is_dir() and folder != folder.parent and not inside_any(folder, self.writable)

    def _can_overlay(self, cache: Path) -> bool:
        in_the_way = [*self.writable, *self._policy.hidden, self._scratch, *self._private]
        if any(inside(path, cache) for path in in_the_way) or inside_any(cache, self.writable):
            return False
        is_mounted = cache == real(cache) or cache in self._shown  # Any other path is only a link inside too.
        return cache.is_dir() and self.shows(cache) and is_mounted

    def _shown_again(self, needed: Iterable[Path]) -> list[Path]:
        """What is needed of the private folders, unless it would uncover the whole of one."""
        never_whole = (*self._private, self._home / ".local/share", self._home / ".config")
        shown = set()
        for path in filter(os.path.exists, needed):
            place = real(path)
            if not any(inside(folder, place) for folder in never_whole):
                shown |= {form for form in (Path(os.path.normpath(path)), place) if inside_any(form, self._private)}
        return outermost(path for path in shown if not inside_any(path, self.writable))

    def _needed(self, env: Mapping[str, str]) -> Iterator[Path]:
        """What commands need in order to work, wherever it lies."""
        yield from (self.checkout, Path(sys.prefix), Path(sys.base_prefix), real("/etc/resolv.conf"))
        named = _paths_in(env, f"{CERTIFICATES} {toolchains.PROGRAM_VARIABLES}")
        programs = _paths_in(env, "PATH")
        installations = [
            folder.parent for folder in programs if any(os.path.exists(folder.parent / sign) for sign in _INSTALLATIONS)
        ]
        # A path in the workspace could be a link to anything.
        yield from (path for path in (*named, *programs, *installations) if not inside_any(path, self.writable))
        if python := _base_python(env.get("VIRTUAL_ENV")):
            yield python
        if repository := git.main_git_folder(self.checkout):
            yield repository


def _parts(bases: Mapping[str, Path], column: int) -> list[Path]:
    return [base / part for name, base in bases.items() for part in toolchains.FOLDERS[name][column].split()]


def _paths_in(env: Mapping[str, str], names: str) -> list[Path]:
    values = (value for name in names.split() for value in env.get(name, "").split(":"))
    return [Path(value) for value in values if os.path.isabs(value)]


def _base_python(environment: str | None) -> Path | None:
    """The installation behind a virtual environment. The workspace names it, so it must prove to be one."""
    programs = named_in(Path(environment, "pyvenv.cfg"), "home *= *") if environment else None
    return programs.parent if programs and any(real(programs.parent).glob("lib/python3*/os.py")) else None
