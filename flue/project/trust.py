"""Whether a folder's own settings may be obeyed by commands that can start in a stranger's checkout."""

import os
from contextlib import suppress
from pathlib import Path

from flue._util.text import digest
from flue.errors import FlueError
from flue.inputs import read_bytes
from flue.project.config import CONFIG_FILE, config_files, read_settings
from flue.project.envfile import default_env_file, read_env_file

MCP_FILE = ".mcp.json"


def trust_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    return (Path(state) if os.path.isabs(state) else Path.home() / ".local/state") / "flue/trusted"


def settings_files(root: Path) -> dict[Path, object]:
    """The files in `root` that need trust, each with the content that the trust is bound to."""
    files = [*config_files(root), default_env_file(root), root / MCP_FILE]
    found: dict[Path, object] = {file: _content(file) for file in files if file and os.path.exists(file)}
    if found.get(root / CONFIG_FILE, b"") is None:
        return found
    try:
        file, table = read_settings(root)
    except FlueError:  # reported once the folder is trusted
        return found or {root / "pyproject.toml": _content(root / "pyproject.toml")}
    if table:
        found.setdefault(file, table)
    stores = [table.get("db")] if isinstance(table, dict) else []
    if isinstance(variables := found.get(root / ".env"), bytes) and b"FLUE_DB" in variables:
        with suppress(FlueError):
            stores.append(read_env_file(root / ".env")[0].get("FLUE_DB"))
    entries = (root / str(store).strip() for store in stores)
    return found | {entry: _content(entry) for entry in entries if entry.suffix == ".py"}


def untrusted_files(root: Path, *, grant: bool = False) -> list[Path]:
    """The settings files of `root` that must be skipped: none if it is trusted as it now stands, else all."""
    if not (files := settings_files(root)):
        return []
    marker = trust_folder() / digest(str(root))
    fingerprint = digest([(str(file), content) for file, content in files.items()])
    if not grant:
        return [] if marker.is_file() and marker.read_text() == fingerprint else list(files)
    try:
        marker.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        marker.write_text(fingerprint)
    except OSError:
        pass  # a read-only home, as in some CI jobs: the flag still holds for this run
    return []


def _content(file: Path) -> bytes | None:
    """None for what cannot be read at once, such as a link to a device."""
    try:
        return read_bytes(file, "config_invalid") if os.path.isfile(file) else None
    except FlueError:
        return None
