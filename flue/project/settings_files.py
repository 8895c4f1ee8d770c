"""The files that hold a project's settings, and the files that those settings make flue run."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from flue._util.text import decode
from flue.errors import FlueError
from flue.inputs import read_bytes
from flue.project.config import CONFIG_FILE, read_settings
from flue.project.envfile import read_env_file

MCP_FILE = ".mcp.json"
PYPROJECT = "pyproject.toml"
SETTINGS_NAMES = (CONFIG_FILE, PYPROJECT, ".env", MCP_FILE)

_CONFLICT = r"(?ms)^<{7}[^\n]*\n(?P<ours>.*?)(?:^[|=]{7}.*?)?(?:^>{7}[^\n]*|\Z)"
_FLUE_SECTION = r"(?ms)^[ \t]*\[tool\.flue[].].*?(?=^[ \t]*\[|\Z)"
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar")
_DATA = (".db", ".sqlite", ".sqlite3", ".duckdb", ".log", ".jsonl")


def config_files_of(root: Path) -> list[Path]:
    """The paths from which the project's config is read, whether or not they exist."""
    return [root / CONFIG_FILE, root / PYPROJECT]


def content_if_readable(file: Path) -> bytes | None:
    """The file's content, or None if it is not a regular, readable file."""
    try:
        return read_bytes(file, "config_invalid") if os.path.isfile(file) else None
    except FlueError:
        return None


def flue_settings(pyproject: bytes | None) -> object:
    """The `[tool.flue]` table of a pyproject.toml, or None.

    A file that is broken elsewhere, as by a merge conflict, still has the table that its repair must keep. If the
    table itself is broken, the result is its text.
    """
    text = _decode_leniently(pyproject or b"")
    if "flue" not in text:
        return None
    import tomllib

    ours = re.sub(_CONFLICT, r"\g<ours>", text)
    sections = "".join(re.findall(_FLUE_SECTION, ours))
    for candidate in (text, ours, sections):
        with suppress(ValueError, RecursionError):
            tools = tomllib.loads(candidate).get("tool")
            return tools.get("flue") if isinstance(tools, dict) else None
    return sections


def _decode_leniently(data: bytes) -> str:
    try:
        return decode(data)
    except UnicodeDecodeError:
        return data.decode(errors="replace")


def program_files(command: Iterable[str], cwd: str | None) -> Iterator[Path]:
    """The files that an MCP server's command names, or will name once they exist, apart from the server's data."""
    for word in command:
        path = Path(cwd or ".", word).absolute()
        if word.endswith(_SCRIPTS) or (os.path.isfile(path) and not word.endswith(_DATA)):
            yield path


def files_named_by(settings: Path) -> list[Path]:
    """The programs that a settings file makes flue run: its db entry, or the files of its MCP servers."""
    if not os.path.isfile(settings):
        return []
    if settings.name == MCP_FILE:
        from flue.project.mcp_file import skim_mcp_file

        return [file for server in skim_mcp_file(settings) for file in program_files(server.command, server.cwd)]
    db = None
    with suppress(FlueError):
        if settings.name == ".env":
            if b"FLUE_DB" in (content_if_readable(settings) or b""):
                db = read_env_file(settings)[0].get("FLUE_DB")
        elif isinstance(table := read_settings(settings.parent)[1], dict):
            db = table.get("db")
    return db_entries(settings.parent, db)


def db_entries(root: Path, *settings: object) -> list[Path]:
    """The Python files among these values of a `db` setting."""
    paths = (root / os.path.expanduser(str(setting).strip()) for setting in settings)
    return [path for path in paths if path.suffix == ".py"]
