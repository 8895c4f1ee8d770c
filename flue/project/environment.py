"""Gives an agent file the packages that it needs, in this process if possible, else under another interpreter."""

import platform
import re
import shutil
import site
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import files
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import flue
from flue._util.text import digest
from flue.errors import FlueError
from flue.project import uv
from flue.project.config import find_root
from flue.project.requirements import flue_requirements, installed_extras, resolve_installed, without_flue
from flue.project.script import Metadata, invalid_metadata, needs_more_than_this_python, read_metadata
from flue.project.venv import STARTING_PATH, Venv, cache_folder, installed_versions

_OLDEST_PYTHON = (3, 11)


def prepare_environment(path: Path, venv: Venv | None, note: Callable[[str], None]) -> Path | None:
    """Install what is missing. Returns the interpreter under which flue must start again, if this one will not do."""
    if metadata := read_metadata(path):
        return _ScriptEnvironment(path, metadata, venv, note).prepare()
    if not venv or venv.has_our_python or not _can_run_flue(venv) or _is_in_cached_venv():
        return None
    if not needs_more_than_this_python(path, find_root()):
        return None
    python = str((venv.folder / "bin/python").resolve())
    folder = _cache_entry(f"python-{digest(python)}")
    try:
        if not _has_python(folder):
            note(f"installing flue's dependencies for Python {venv.python_version}, which {venv.folder} uses")
            _build_venv(folder, python, [], {})
    except uv.UvError as error:  # packages in pure Python work even so
        note(f"staying on Python {platform.python_version()}: {error.message}")
        return None
    return folder / "bin/python"


class _ScriptEnvironment:
    """The environment for a file with PEP 723 metadata."""

    def __init__(self, path: Path, metadata: Metadata, venv: Venv | None, note: Callable[[str], None]) -> None:
        self._path = path
        self._note = note
        self._venv_folders = [str(venv.site_packages)] if venv and venv.has_our_python else []
        try:
            listed = list(map(Requirement, metadata.dependencies))
            self._python_range = SpecifierSet(metadata.requires_python)
        except ValueError as error:
            raise invalid_metadata(path, error) from None
        self._requirements = without_flue(listed)
        self._settings = metadata.tool.uv
        self._key = digest([sorted(metadata.dependencies), metadata.requires_python, self._settings])
        self._own_venv = _cache_entry(f"script-{self._key}")
        self._packages = _cache_entry(f"packages-{self._key}")

    def prepare(self) -> Path | None:
        if Path(sys.prefix).name.startswith(f"script-{self._key}"):
            return None  # flue has already started again
        if _has_python(self._own_venv) or self._build_for_another_python():
            return self._own_venv / "bin/python"
        if not self._packages.is_dir():
            unmet = resolve_installed(self._requirements, self._venv_folders)[1]
            if not unmet and "sources" not in self._settings:
                return None
            self._install(", ".join(sorted({requirement.name for requirement in unmet or self._requirements})))
        if not self._packages.is_dir():
            return self._own_venv / "bin/python"
        position = min(map(sys.path.index, _own_folders()), default=len(sys.path))
        sys.path.insert(position, str(self._packages))
        site.addsitedir(str(self._packages))
        return None

    def _build_for_another_python(self) -> bool:
        if self._python_range.contains(platform.python_version().rstrip("+"), prereleases=True):
            return False
        wanted = f"{self._path.name} asks for Python {self._python_range}"
        try:
            python = uv.find_python(f"{self._python_range},>={_OLDEST_PYTHON[0]}.{_OLDEST_PYTHON[1]}")
            self._note(f"{wanted}; installing its dependencies and flue's for {python}")
            self._build_own_venv(python)
        except uv.UvError as error:  # the file may well run here
            cure = f"uv python install {str(self._python_range)!r}"
            self._note(f"{wanted}, but runs on {platform.python_version()}: {error.message}. `{cure}` installs one")
            return False
        return True

    def _install(self, missing: str) -> None:
        if not uv.find_uv():
            problem = f"{self._path} depends on {missing}, which flue installs with uv"
            raise FlueError("module_load_failed", f"{problem}. {uv.HOW_TO_INSTALL}")
        self._note(f"installing {missing} for {self._path.name}")
        with suppress(uv.UvError):  # the next attempt reports a failure that is not about flue's own versions
            return self._install_beside_flue()
        try:
            self._build_own_venv(sys.executable)
        except uv.UvError as error:
            problem = f"the dependencies of {self._path} cannot be installed together with flue's: {error.message}"
            raise FlueError("module_load_failed", f"{problem}. Correct its `# /// script` block") from None

    def _install_beside_flue(self) -> None:
        """Install for this process. Packages that flue uses too are pinned, since it may have imported them already."""
        versions = resolve_installed(flue_requirements())[0]
        pins = [f"{name}=={version}" for name, version in versions.items()]
        with uv.building(self._packages) as folder:
            options = ("--python", sys.executable, "--target", folder)
            uv.install(*options, requirements=self._requirements, settings=self._settings, constraints=pins)

    def _build_own_venv(self, python: str) -> None:
        _build_venv(self._own_venv, python, self._requirements, self._settings)


def explain_failure(error: FlueError, venv: Venv) -> str:
    """What to do if the `.venv` may be why an import failed. Empty if there is no sign of that."""
    if not venv.has_our_python:
        mismatch = f"{venv.folder} is for Python {venv.python_version}, but flue runs on {platform.python_version()}"
        if not _can_run_flue(venv):
            return f"{mismatch}, and needs 3.11 or later. Make the .venv again with a newer Python"
        return f"{mismatch}. Run `uv tool install --python {venv.python_version} .` in a clone of flue"
    ours = {name: version for folder in _own_folders()[::-1] for name, version in installed_versions(folder).items()}
    words = set(re.findall(r"\w+", f"{error.message} {error.dev}"))
    for name, version in installed_versions(venv.site_packages).items():
        if name == "flue-run" or ours.get(name, version) == version or not words & _modules_of(name):
            continue
        conflict = f"{venv.folder} has {name} {version}, but flue's own {name} {ours[name]} is imported in its place"
        for requirement in flue_requirements():
            if requirement.name == name and not requirement.specifier.contains(version, prereleases=True):
                return f"{conflict}. flue needs {requirement}, so move the project to such a version"
        return f"{conflict}. Install flue from its clone into the .venv, and run {venv.folder / 'bin/flue'}"
    return ""


def _modules_of(package: str) -> set[str]:
    return {file.parts[0].partition(".")[0] for file in files(package) or () if file.suffix == ".py"}


def _build_venv(folder: Path, python: str, more: list[Requirement], settings: dict[str, Any]) -> None:
    """An environment with flue's dependencies, in which `import flue` finds the running flue."""
    requirements = [*flue_requirements(installed_extras()), *more]
    if folder.is_dir() and not _has_python(folder):  # its Python has been uninstalled
        shutil.rmtree(folder, ignore_errors=True)
    with uv.building(folder) as partial:
        uv.create_venv(partial, python)
        uv.install("--python", partial / "bin/python", requirements=requirements, settings=settings)
        [site_packages] = partial.glob("lib/*/site-packages")
        (site_packages / "flue").symlink_to(Path(flue.__file__).resolve().parent)
        # What else was installed beside flue, such as a plug-in, stays available.
        (site_packages / "flue.pth").write_text("\n".join(_own_folders()))


def _cache_entry(name: str) -> Path:
    """A folder in the cache. Its name changes with flue's location, Python and packages, so it never goes stale."""
    own_packages = [sorted(installed_versions(folder).items()) for folder in _own_folders()]
    installation = digest([flue.__file__, sys.version, platform.machine(), own_packages])
    return cache_folder() / "environments" / f"{name}-{installation[:12]}"


def _own_folders() -> list[str]:
    """The folders of `sys.path` into which packages are installed."""
    return [folder for folder in STARTING_PATH if folder.endswith("-packages")]


def _has_python(venv: Path) -> bool:
    return (venv / "bin/python").exists()


def _is_in_cached_venv() -> bool:
    return Path(sys.prefix).parent == cache_folder() / "environments"


def _can_run_flue(venv: Venv) -> bool:
    return tuple(map(int, re.findall(r"\d+", venv.python_version))) >= _OLDEST_PYTHON
