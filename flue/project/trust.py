"""Whether a project's settings may be obeyed. There are two reasons why they may not be.

A folder may be a stranger's checkout. The commands that are safe there skip its settings until the user trusts it.

The shell of a sandboxed run may have changed them. Each such run keeps a record of the settings as it found them, and
a command that would read a changed one refuses to start until the user trusts it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flue._util.text import digest, one_line
from flue.errors import FlueError, spelling_flags
from flue.project.config import CONFIG_FILE, config_files, read_settings
from flue.project.envfile import default_env_file
from flue.project.settings_files import MCP_FILE, PYPROJECT, content_if_readable, files_named_by


def state_folder() -> Path:
    """flue's own folder in the user's home, which every sandbox hides."""
    state = os.environ.get("XDG_STATE_HOME", "")
    return (Path(state) if os.path.isabs(state) else Path.home() / ".local/state") / "flue"


def trust_folder() -> Path:
    return state_folder() / "trusted"


def records_folder() -> Path:
    return state_folder() / "sandboxed"


def require_trust(root: Path, obeyed: Iterable[Path], *, grant: bool = False) -> None:
    """Call this before obeying files. It raises if one of them, or a file that it names, changed in a sandboxed run.

    The error names every file that needs trust in the project at `root`. `grant` trusts those files as they are now.
    Where no run has left a record, this costs one system call.
    """
    try:
        records = [path for path in records_folder().iterdir() if path.suffix == ".jsonl"]
    except OSError:
        return
    if not records:
        return
    from flue.project.sandbox_records import needing_trust

    if changed := needing_trust(records, root, obeyed, grant=grant):
        names = one_line(", ".join(changed), 2000)
        cure = "pass --trust, or run" if spelling_flags.get() else "run"
        message = (
            f"{names} changed during a sandboxed run, perhaps by the model. Undo the change, or review it and then"
            f" {cure} `flue inspect --trust` in {root}"
        )
        raise FlueError("config_invalid", message, {"files": changed})


def untrusted_files(root: Path, *, grant: bool = False) -> list[Path]:
    """The settings files of `root` that must be skipped: none if it is trusted as it now stands, else all."""
    files = _settings_files(root)
    if not (files or grant):
        return []
    marker = trust_folder() / digest(str(root))
    fingerprint = digest([(str(file), content) for file, content in files.items()])
    if not grant:
        return [] if marker.is_file() and marker.read_text() == fingerprint else list(files)
    with suppress(OSError):  # With a read-only home, as in some CI jobs, the flag still holds for this run.
        marker.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        marker.write_text(fingerprint)
    return []


def _settings_files(root: Path) -> dict[Path, object]:
    """The files in `root` that need trust, each with the content that the trust is bound to."""
    files = [*config_files(root), default_env_file(root), root / MCP_FILE]
    found: dict[Path, object] = {file: content_if_readable(file) for file in files if file and os.path.exists(file)}
    if root / CONFIG_FILE in found and found[root / CONFIG_FILE] is None:  # It may be a link to a device.
        return found
    try:
        file, table = read_settings(root)
    except FlueError:  # It is reported once the folder is trusted.
        return found or {root / PYPROJECT: content_if_readable(root / PYPROJECT)}
    if table:
        found.setdefault(file, table)
    entries = (*files_named_by(file), *files_named_by(root / ".env"))
    return found | {entry: content_if_readable(entry) for entry in entries}
