"""Importing a user's file by its path, as Python would."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType

from flue._util.text import digest
from flue.errors import ErrorType, FlueError, is_library, user_code_error

# A user's file with one of these names must not replace the module that flue imports.
_OUR_LIBRARIES = """
acp bracex click docstring_parser dotenv flue httptools httpx2 ijson importlib_metadata jinja2 jsonpointer
jsonschema markdown_it mcp msgspec pathspec psutil psycopg pydantic rich sqlalchemy temporalio
truststore ulid wcmatch yaml
"""
_RESERVED = sys.stdlib_module_names | set(_OUR_LIBRARIES.split())


class _OwnFolderFirst:
    """Puts the user's folder first for the user's own imports. For libraries it stays last, and shadows nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if path is not None or name in _RESERVED:
            return None
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        if not frame or not frame.f_code.co_filename.startswith(self.folder) or is_library(frame.f_code.co_filename):
            return None
        spec = PathFinder.find_spec(name, [self.folder])
        return spec if spec and spec.origin else None  # a plain folder does not hide an installed package


def add_project_to_path(path: Path, root: Path) -> None:
    """Let the file import its neighbours and the modules in the project's root."""
    folder = top_module(path.resolve()).parent
    if str(folder) not in sys.path:
        sys.meta_path.insert(0, _OwnFolderFirst(folder))
    sys.path += [entry for entry in dict.fromkeys(map(str, (folder, root))) if entry not in sys.path]


def import_file(path: Path, root: Path, failure: ErrorType = "module_load_failed") -> ModuleType:
    """Import `path`: under its dotted name if it lies in a package, else with its folder on the search path."""
    path = path.resolve()
    add_project_to_path(path, root)
    target = path.parent if path.name == "__init__.py" else path
    top = top_module(path)
    try:
        place = top
        module = _execute(_source_of(top), _free_name(top))
        for part in target.relative_to(top).parts:
            place /= part
            name = part if place.is_dir() else place.stem.replace(".", "_")
            child = _execute(_source_of(place), f"{module.__name__}.{name}")
            vars(module).setdefault(name, child)
            module = child
    except (Exception, SystemExit) as error:
        raise user_code_error(failure, f"importing {path.name} failed", error) from error
    return module


def top_module(path: Path) -> Path:
    """The outermost package that holds the file, or the file itself."""
    top = path.parent if path.name == "__init__.py" else path
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    return top


def _source_of(module: Path) -> Path:
    return module / "__init__.py" if module.is_dir() else module


def _free_name(top: Path) -> str:
    """The module's own name, unless that would replace another module."""
    name = top.stem
    origin = str(_source_of(top))
    if name in sys.modules:
        taken = getattr(sys.modules[name], "__file__", None) != origin
    else:
        taken = "." in name or name in _RESERVED
        if not taken and top.is_file() and (spec := importlib.util.find_spec(name)):
            taken = spec.origin not in (origin, None)
    return f"{name.replace('.', '_')}_{digest(origin)[:8]}" if taken else name


def _execute(file: Path, name: str) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file, loader=SourceFileLoader(name, str(file)))
    if spec is None:
        raise FlueError("module_not_found", f"{file} cannot be imported")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        # From source, as for a script: cached bytecode misses an edit made within the same second.
        exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
