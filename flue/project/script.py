"""What an agent file says that it needs: its PEP 723 metadata, and its imports."""

import ast
import importlib.util
import io
import re
import sys
import tokenize
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import msgspec

from flue.errors import FlueError
from flue.project.loader import top_module


class _Tools(msgspec.Struct, frozen=True):
    uv: dict[str, Any] = {}


class Metadata(msgspec.Struct, frozen=True, rename="kebab"):
    dependencies: tuple[str, ...] = ()
    requires_python: str = ""
    tool: _Tools = msgspec.field(default_factory=_Tools)


def read_metadata(path: Path) -> Metadata | None:
    """The `# /// script` block, if the file has one."""
    blocks = re.findall(r"(?m)^# /// script *\n((?:#(?: .*)?\n)*)# /// *$", _comments(path))
    if not blocks:
        return None
    try:
        if len(blocks) > 1 or "\n# /// script" in blocks[0]:
            raise ValueError("there is more than one")
        metadata = msgspec.convert(tomllib.loads(re.sub(r"(?m)^# ?", "", blocks[0])), Metadata)
    except (ValueError, msgspec.ValidationError) as error:
        raise invalid_metadata(path, error) from None
    _make_paths_absolute(metadata.tool.uv.get("sources"), path.resolve().parent)
    return metadata


def invalid_metadata(path: Path, error: Exception) -> FlueError:
    reason = str(error).partition("\n")[0]
    return FlueError("module_load_failed", f"the `# /// script` block of {path} is not valid: {reason}. Correct it")


def needs_more_than_this_python(path: Path, root: Path) -> bool:
    """Whether the file, or a project module that it imports, has syntax or imports that this process lacks.

    Nothing is run to find this out.
    """
    folders = [top_module(path.resolve()).parent, root]
    waiting = [path.resolve()]
    seen = set(waiting)
    while waiting:
        file = waiting.pop()
        try:
            imports = list(_imports(ast.parse(file.read_bytes())))
        except (SyntaxError, ValueError):
            return True
        for level, name in imports:
            if not level and _is_available(name.partition(".")[0]):
                continue
            bases = file.parents[level - 1 : level] if level else folders
            if not level and not PathFinder.find_spec(name.partition(".")[0], list(map(str, folders))):
                return True
            new = {source for base in bases for source in _sources(base, name)} - seen
            seen |= new
            waiting += new
    return False


def _make_paths_absolute(sources: object, folder: Path) -> None:
    """Each package has one source or a list of them. A `path` in a source is relative to the file."""
    for value in sources.values() if isinstance(sources, dict) else ():
        for source in value if isinstance(value, list) else [value]:
            if isinstance(source, dict) and isinstance(source.get("path"), str):
                source["path"] = str(folder / source["path"])


def _comments(path: Path) -> str:
    """The file with only its whole-line comments, so that an example in a string is not taken for metadata."""
    lines = []
    with suppress(SyntaxError, ValueError, tokenize.TokenError):  # it may be written for a newer Python
        for token in tokenize.tokenize(io.BytesIO(path.read_bytes()).readline):
            if token.type == tokenize.COMMENT and token.start[1] == 0:
                lines.append(token.string.rstrip("\r"))
            elif token.type in (tokenize.NL, tokenize.NEWLINE) and not token.line.startswith("#"):
                lines.append("")
    return "\n".join(lines)


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Each import's number of leading dots and its dotted name, which may end in an attribute."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)


def _is_available(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _sources(folder: Path, dotted_name: str) -> Iterator[Path]:
    """The files in `folder` that an import of this name runs."""
    for part in dotted_name.split("."):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part
