"""The project's `.venv`, whose packages an agent file can import although flue is installed elsewhere."""

import os
import re
import site
import sys
from importlib import machinery
from pathlib import Path
from typing import NamedTuple

from flue.project.config import find_root

STARTING_PATH = tuple(sys.path)
"""`sys.path` before any of the project's packages were added."""

_OWN_LIB = f"python{sys.version_info.major}.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}"


class Venv(NamedTuple):
    folder: Path
    site_packages: Path

    @property
    def python_version(self) -> str:
        return self.site_packages.parent.name.removeprefix("python")

    @property
    def has_our_python(self) -> bool:
        """Whether its compiled packages can be loaded into this process."""
        return self.site_packages.parent.name == _OWN_LIB


def find_venv(agent_file: Path, root: Path | None = None) -> Venv | None:
    """The `.venv` nearest to the agent file, else the one in `root`. None if flue itself runs from that one."""
    folder = agent_file.resolve().parent
    for candidate in (*_project_folders(folder), root or find_root()):
        venv = candidate / ".venv"
        if not os.path.isfile(venv / "pyvenv.cfg"):
            continue
        if os.path.realpath(venv) == os.path.realpath(sys.prefix):
            return None
        # In a shared folder such as /tmp, anyone could have planted it.
        if venv.stat().st_uid not in (0, os.getuid(), agent_file.stat().st_uid):
            continue
        entries = os.listdir(venv / "lib") if os.path.isdir(venv / "lib") else []
        if libs := [name for name in entries if name.startswith(("python", "pypy"))]:
            lib = _OWN_LIB if _OWN_LIB in libs else libs[0]
            return Venv(venv, venv / "lib" / lib / "site-packages")
    return None


def add_to_path(venv: Venv) -> None:
    """Add the `.venv` to the end of `sys.path`, where it can break neither flue nor an agent that runs without it."""
    if str(venv.site_packages) in sys.path:
        return
    prefix = str(venv.site_packages) + os.sep
    make_finder = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_ReadOnlyLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def finder_in_venv(folder: str) -> machinery.FileFinder:
        if not (folder + os.sep).startswith(prefix):
            raise ImportError  # which passes the folder on to Python's own hooks
        return make_finder(folder)  # type: ignore[return-value]

    sys.path_hooks.insert(0, finder_in_venv)
    site.addsitedir(str(venv.site_packages))  # unlike an append, this follows .pth files, as for editable installs
    # After a restart under the `.venv`'s Python, the packages of flue's first Python must not hide these.
    sys.path.sort(key=_is_for_another_python)


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "flue")


def installed_versions(folder: str | Path) -> dict[str, str]:
    """The packages in a folder of `sys.path`, by their normalized names."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    found = filter(None, (re.fullmatch(r"(.+)-([^-]+)\.dist-info", name) for name in names))
    return {re.sub(r"[-_.]+", "-", match[1]).lower(): match[2] for match in found}


def _is_for_another_python(folder: object) -> bool:
    return str(folder).endswith("/site-packages") and not str(folder).endswith(f"/{_OWN_LIB}/site-packages")


def _project_folders(start: Path) -> list[Path]:
    """Upward to the top of the repository, where a workspace keeps its `.venv`. Without one, to the project's root."""
    folders = [start, *start.parents]
    top = next((folder for folder in folders if os.path.exists(folder / ".git")), None) or find_root(start)
    return folders[: folders.index(top) + 1]


class _ReadOnlyLoader(machinery.SourceFileLoader):
    """Keeps the bytecode of the `.venv`'s modules in flue's cache, so that importing them changes nothing there."""

    def get_data(self, path: str) -> bytes:
        is_cached = path.endswith(".pyc") and os.path.exists(self._in_cache(path))
        return super().get_data(self._in_cache(path) if is_cached else path)

    def set_data(self, path: str, data: bytes, **options: int) -> None:  # type: ignore[override]
        super().set_data(self._in_cache(path), data, **options)

    @staticmethod
    def _in_cache(path: str) -> str:
        return f"{cache_folder()}/bytecode{path}"
