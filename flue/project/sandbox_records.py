"""The record that a sandboxed run keeps of the settings as it found them.

It is a file outside the workspace. While the run lives, any setting that differs from it needs trust. When the run
ends, the record keeps only the files that did change, until the user trusts them.
"""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from flue._util.text import digest
from flue.errors import FlueError
from flue.project.settings_files import (
    PYPROJECT,
    SETTINGS_NAMES,
    content_if_readable,
    files_named_by,
    flue_settings,
)


class _Record(msgspec.Struct):
    """The first line of a record's file. Each further line holds the fingerprints of files that were trusted since."""

    before: dict[str, str | None] = {}
    """The fingerprint of each setting before the run."""
    named: dict[str, list[str]] = {}
    """For each settings file, the programs that it names, such as a db entry."""
    folders: list[str] = []
    """The folders that the run can write. Empty once the record is closed."""


class SettingsRecord:
    """The record of one sandboxed run. It is locked while the run lives, and it outlasts a run that is killed."""

    def __init__(
        self, records: Path, folders: Iterable[Path], settings: Iterable[Path], others: Iterable[Path]
    ) -> None:
        """Write the record, or raise OSError.

        Args:
            records: The folder for it.
            folders: Where the run can write.
            settings: The settings files in those folders.
            others: Other files that a later run may obey, such as the agent file.
        """
        record = _Record(folders=[str(folder) for folder in folders])
        named: dict[Path, list[Path]] = {file: [] for file in others}
        named |= {file: files_named_by(file) for file in settings}
        for file, programs in named.items():
            spellings = sorted({spelling for path in (file, *programs) for spelling in _spellings(path)})
            record.named |= dict.fromkeys(_spellings(file), spellings)
            record.before |= {path: _fingerprint(path) for path in spellings if _can_write(record, path)}
        self._path = records / f"{os.urandom(8).hex()}.jsonl"
        self._lock = _write_record(self._path, record)

    def close(self, settings: Iterable[Path] | None, unchanged: Iterable[Path] = ()) -> list[str]:
        """Keep only the files that have changed in the record, and give their paths.

        Args:
            settings: The settings files that exist now. If that is unknown, the record stays as if after a kill.
            unchanged: Files that the shell is known not to have written.
        """
        try:
            if settings is None:
                return []
            return _close_record(self._path, map(str, settings), set(map(str, unchanged)))
        finally:
            os.close(self._lock)


def needing_trust(records: list[Path], root: Path, obeyed: Iterable[Path], *, grant: bool) -> list[str]:
    """If one of the `obeyed` files needs trust, all the files of the project that do. `grant` trusts them instead."""
    files = {spelling for file in obeyed for spelling in _spellings(file)}
    if not grant and not any(_check_record(record, files, grant=False) for record in records):
        return []
    files |= _files_of_project(root, records)
    return sorted({file for record in records for file in _check_record(record, files, grant=grant)})


def _files_of_project(root: Path, records: list[Path]) -> set[str]:
    """The project's settings, and its other files that a record knows. Settings in a subfolder do not count."""
    known = (Path(file) for record in records for file in _read_record(record).before)
    others = (file for file in known if file.is_relative_to(root) and file.name not in SETTINGS_NAMES)
    return {spelling for file in (*others, *(root / name for name in SETTINGS_NAMES)) for spelling in _spellings(file)}


def _check_record(path: Path, obeyed: set[str], *, grant: bool) -> list[str]:
    """The files that need trust according to one record. With `grant`, mark them as trusted and give none."""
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
            with open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as appended:
                appended.write(_as_line(changed))
        elif watched and not _is_locked(path):
            record = _read_record(path)
            record.before = {file: old for file, old in record.before.items() if file not in files}
            _write_or_remove(path, record)
    return []


def _close_record(path: Path, settings: Iterable[str], unchanged: set[str]) -> list[str]:
    record = _read_record(path)
    if not record.folders:  # Another process has just closed it.
        return []
    before = dict.fromkeys(settings) | record.before
    changed = {file: old for file, old in before.items() if file not in unchanged and _fingerprint(file) != old}
    with suppress(OSError):  # The record then stays open, which errs on the safe side.
        _write_or_remove(path, _Record(changed, record.named))
    return sorted(changed)


def _write_or_remove(path: Path, record: _Record) -> None:
    if record.before:
        os.close(_write_record(path, record))
    else:
        path.unlink(missing_ok=True)


def _write_record(path: Path, record: _Record) -> int:
    """Write the record atomically, and give a descriptor that holds its lock."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    with draft.open("x") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(_as_line(msgspec.structs.asdict(record)))
        file.flush()
        draft.replace(path)
        return os.dup(file.fileno())


def _as_line(value: object) -> str:
    return json.dumps(value) + "\n"  # Unlike msgspec, json can hold a file name that is not UTF-8.


def _read_record(path: Path) -> _Record:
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
    """The file's path with and without links resolved, since a run can replace a link or change its target."""
    return {os.path.abspath(file), os.path.join(os.path.realpath(file.parent), file.name), os.path.realpath(file)}


def _fingerprint(file: str) -> str | None:
    """A value that changes when the settings in the file do. None if it holds none."""
    if not os.path.exists(file) or os.path.isdir(file):
        return None
    content = content_if_readable(Path(file))
    if content is None:
        status = os.stat(file)
        return f"{status.st_ino} {status.st_ctime_ns}"
    if os.path.basename(file) == PYPROJECT:
        table = flue_settings(content)
        return digest(repr(table)) if table else None
    return digest(content)
