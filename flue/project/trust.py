"""Whether a folder's own settings may be obeyed by commands that can start in a stranger's checkout."""

import os
from pathlib import Path

from flue.errors import FlueError
from flue.inputs import read_bytes
from flue.project.config import CONFIG_FILE, read_settings
from flue.project.envfile import default_env_file
from flue.text import digest


def settings_files(root: Path) -> dict[Path, object]:
    """The files in `root` that need trust, each with the content that the trust is bound to."""
    files = [root / CONFIG_FILE, default_env_file(root), root / ".mcp.json"]
    found: dict[Path, object] = {file: read_bytes(file, "config_invalid") for file in files if file and file.is_file()}
    try:
        file, table = read_settings(root)
    except FlueError:
        return found  # reported once the folder is trusted
    if table:
        found.setdefault(file, table)
        if isinstance(table, dict) and (entry := root / str(table.get("db"))).suffix == ".py" and entry.is_file():
            found[entry] = read_bytes(entry, "config_invalid")
    return found


def untrusted_files(root: Path, *, grant: bool = False) -> list[Path]:
    """The settings files of `root` that must be skipped: none if it is trusted as it now stands, else all."""
    if not (files := settings_files(root)):
        return []
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    marker = home / "flue/trusted" / digest(str(root))
    fingerprint = digest([(str(file), content) for file, content in files.items()])
    if not grant:
        return [] if marker.is_file() and marker.read_text() == fingerprint else list(files)
    try:
        marker.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        marker.write_text(fingerprint)
    except OSError:
        pass  # a read-only home, as in some CI jobs: the flag still holds for this run
    return []
