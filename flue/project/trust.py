"""Whether a project's settings may be obeyed. There are two reasons why they may not be.

A folder may be a stranger's checkout. The commands that are safe there skip its settings until the user trusts it.

The shell of a sandboxed run may have changed them. Each such run keeps a record of the settings as it found them, and
whatever would obey one that differs is refused until the user trusts it.
"""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from flue._util.text import decode, digest, one_line
from flue.errors import FlueError, spelling_flags
from flue.inputs import read_bytes
from flue.project.config import CONFIG_FILE, config_files, read_settings
from flue.project.envfile import default_env_file, read_env_file

MCP_FILE = ".mcp.json"
PYPROJECT = "pyproject.toml"
SETTINGS_NAMES = (CONFIG_FILE, PYPROJECT, ".env", MCP_FILE)

_CONFLICT = r"(?ms)^<{7}[^\n]*\n(?P<ours>.*?)(?:^[|=]{7}.*?)?(?:^>{7}[^\n]*|\Z)"
_FLUE_SECTION = r"(?ms)^[ \t]*\[tool\.flue[].].*?(?=^[ \t]*\[|\Z)"
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar")
_DATA = (".db", ".sqlite", ".sqlite3", ".duckdb", ".log", ".jsonl")


def state_folder() -> Path:
    """Where flue keeps what no project may touch."""
    state = os.environ.get("XDG_STATE_HOME", "")
    return (Path(state) if os.path.isabs(state) else Path.home() / ".local/state") / "flue"


def trust_folder() -> Path:
    return state_folder() / "trusted"


def records_folder() -> Path:
    return state_folder() / "sandboxed"


def config_files_of(root: Path) -> list[Path]:
    """What every run in the project obeys, whether or not it exists."""
    return [root / CONFIG_FILE, root / PYPROJECT]


def require_trust(root: Path, obeyed: Iterable[Path], *, grant: bool = False) -> None:
    """Call this before obeying files. It raises if one of them, or a file that it names, changed in a sandboxed run.

    The error names all that needs trust in the project at `root`, and `grant` trusts all of that as it now stands.
    Where no run has left a record, this costs one system call.
    """
    try:
        records = [path for path in records_folder().iterdir() if path.suffix == ".jsonl"]
    except OSError:
        return
    files = {spelling for file in obeyed for spelling in _spellings(file)} if records else set()
    if not grant and not any(_check_record(record, files, grant=False) for record in records):
        return
    files |= _files_of_project(root, records)
    if changed := sorted({file for record in records for file in _check_record(record, files, grant=grant)}):
        names = one_line(", ".join(changed), 2000)
        cure = ("pass --trust, or " if spelling_flags.get() else "") + f"run `flue inspect --trust` in {root}"
        message = f"{names} changed during a sandboxed run, perhaps by the model. Review the change, then {cure}"
        raise FlueError("config_invalid", message, {"files": changed})


def _files_of_project(root: Path, records: list[Path]) -> set[str]:
    """Its settings, and the other files in it that the records know. A subfolder's settings are another project's."""
    known = (Path(file) for record in records for file in _read_record(record).before)
    others = (file for file in known if file.is_relative_to(root) and file.name not in SETTINGS_NAMES)
    return {spelling for file in (*others, *(root / name for name in SETTINGS_NAMES)) for spelling in _spellings(file)}


def was_ever_trusted(root: Path) -> bool:
    return os.path.isfile(trust_folder() / digest(str(root)))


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
    found: dict[Path, object] = {file: _content(file) for file in files if file and os.path.exists(file)}
    if found.get(root / CONFIG_FILE, b"") is None:
        return found
    try:
        file, table = read_settings(root)
    except FlueError:  # It is reported once the folder is trusted.
        return found or {root / PYPROJECT: _content(root / PYPROJECT)}
    if table:
        found.setdefault(file, table)
    entries = (*files_named_by(file), *files_named_by(root / ".env"))
    return found | {entry: _content(entry) for entry in entries}


def _content(file: Path) -> bytes | None:
    """None for what cannot be read at once, such as a link to a device."""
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
    """The files that are run by whoever obeys a settings file: its db entry, or its MCP servers."""
    if not os.path.isfile(settings):
        return []
    if settings.name == MCP_FILE:
        from flue.project.mcp_file import skim_mcp_file

        return [file for server in skim_mcp_file(settings) for file in program_files(server.command, server.cwd)]
    db = None
    with suppress(FlueError):
        if settings.name == ".env":
            db = read_env_file(settings)[0].get("FLUE_DB") if b"FLUE_DB" in (_content(settings) or b"") else None
        elif isinstance(table := read_settings(settings.parent)[1], dict):
            db = table.get("db")
    return db_entries(settings.parent, db)


def db_entries(root: Path, *settings: object) -> list[Path]:
    """The Python files among these values of a `db` setting."""
    paths = (root / os.path.expanduser(str(setting).strip()) for setting in settings)
    return [path for path in paths if path.suffix == ".py"]


class _Record(msgspec.Struct):
    """A record's file has this on its first line. Each further line adds to `before` what the user trusted since."""

    before: dict[str, str | None] = {}
    """The fingerprint of each setting before the run."""
    named: dict[str, list[str]] = {}
    """For a file, the other files that whoever obeys it will run."""
    folders: list[str] = []
    """Until the run has ended, where it can write. A settings file in them that is not in `before` is new."""


class SettingsRecord:
    """The record of one sandboxed run. It is locked while the run lives, and it outlasts a run that is killed."""

    def __init__(self, folders: Iterable[Path], settings: Iterable[Path], others: Iterable[Path]) -> None:
        """`settings` are the settings files in `folders`, and `others` what else a later run may obey."""
        record = _Record(folders=[str(folder) for folder in folders])
        named: dict[Path, list[Path]] = {file: [] for file in others}
        named |= {file: files_named_by(file) for file in settings}
        for file, programs in named.items():
            spellings = sorted({spelling for path in (file, *programs) for spelling in _spellings(path)})
            record.named |= dict.fromkeys(_spellings(file), spellings)
            record.before |= {path: _fingerprint(path) for path in spellings if _can_write(record, path)}
        self._path = records_folder() / f"{os.urandom(8).hex()}.jsonl"
        self._lock = _write_record(self._path, record)

    def close(self, settings: Iterable[Path] | None, unchanged: Iterable[Path] = ()) -> None:
        """Keep only what has changed. `settings` are the settings files that exist now, or None if that is unknown.

        `unchanged` are files that the shell is known not to have written.
        """
        try:
            if settings is not None:
                _close_record(self._path, map(str, settings), set(map(str, unchanged)))
        finally:
            os.close(self._lock)


def _check_record(path: Path, obeyed: set[str], *, grant: bool) -> list[str]:
    """The files that need trust according to one record."""
    record = _read_record(path)
    files = obeyed.union(*(record.named.get(file, ()) for file in obeyed))
    watched = [file for file in files if file in record.before or _is_new_setting(record, file)]
    if watched and record.folders and not _is_locked(path):  # The run was killed.
        _close_record(path, _settings_in(record.folders), set())
    now = {file: _fingerprint(file) for file in watched}
    changed = {file: fingerprint for file, fingerprint in now.items() if fingerprint != record.before.get(file)}
    if not grant:
        return list(changed)
    with suppress(OSError):  # With a read-only home the flag still holds for this run.
        if changed and _is_locked(path):
            with path.open("a") as appended:
                appended.write(_as_line(changed))
        elif watched and not _is_locked(path):
            record = _read_record(path)
            record.before = {file: old for file, old in record.before.items() if file not in files}
            _keep_closed(path, record)
    return []


def _close_record(path: Path, settings: Iterable[str], unchanged: set[str]) -> None:
    record = _read_record(path)
    if not record.folders:  # Another process has just closed it.
        return
    before = dict.fromkeys(settings) | record.before
    changed = {file: old for file, old in before.items() if file not in unchanged and _fingerprint(file) != old}
    with suppress(OSError):  # The record then stays open, which only asks for more trust.
        _keep_closed(path, _Record(changed, record.named))


def _keep_closed(path: Path, record: _Record) -> None:
    if record.before:
        os.close(_write_record(path, record))
    else:
        path.unlink(missing_ok=True)


def _write_record(path: Path, record: _Record) -> int:
    """Gives a descriptor that holds the record's lock."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    with draft.open("x") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(_as_line(msgspec.structs.asdict(record)))
        file.flush()
        draft.replace(path)
        return os.dup(file.fileno())


def _as_line(value: object) -> str:
    import json  # Unlike msgspec, it can hold a file name that is not UTF-8.

    return json.dumps(value) + "\n"


def _read_record(path: Path) -> _Record:
    import json

    try:
        first, *trusted = map(json.loads, path.read_text().split("\n")[:-1])
        record = _Record(**first)
    except FileNotFoundError:  # Its run has just ended.
        return _Record()
    except (OSError, ValueError, TypeError) as error:
        message = f"{path}, a record of a sandboxed run, cannot be read: {error}. Review your settings, then remove it"
        raise FlueError("config_invalid", message) from None
    for fingerprints in trusted:
        record.before |= fingerprints
    return record


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    return False


def _settings_in(folders: Iterable[str]) -> Iterator[str]:
    for top in folders:
        for folder, _, names in os.walk(top):
            yield from (os.path.join(folder, name) for name in names if name in SETTINGS_NAMES)


def _is_new_setting(record: _Record, file: str) -> bool:
    return os.path.basename(file) in SETTINGS_NAMES and _can_write(record, file)


def _can_write(record: _Record, file: str) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in record.folders)


def _spellings(file: Path) -> set[str]:
    """A run can replace the file with a link, or change the file that it links to."""
    return {os.path.abspath(file), os.path.join(os.path.realpath(file.parent), file.name), os.path.realpath(file)}


def _fingerprint(file: str) -> str | None:
    """None if there is nothing to obey."""
    if not os.path.exists(file) or os.path.isdir(file):
        return None
    content = _content(Path(file))
    if content is None:
        status = os.stat(file)
        return f"{status.st_ino} {status.st_ctime_ns}"
    if os.path.basename(file) == PYPROJECT:
        table = flue_settings(content)
        return digest(repr(table)) if table else None
    return digest(content)
