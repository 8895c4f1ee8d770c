"""Reading a SQLite store that cannot be written to, such as a CI artifact or another user's.

SQLite must write beside a database in WAL mode even to read it, and an older format must be upgraded. So we read a
private copy.
"""

import fcntl
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from flue.store.locks import ReadOnlyLocks, lock_folder
from flue.store.sqlite import SqliteDatabase, reporting_errors, retry_while_busy
from flue.store.sqlite_file import TRANSACTION_LOCK

_SUFFIXES = ("", "-wal", "-journal")


class _Snapshot(SqliteDatabase):
    def __init__(self, copy: Path, original: Path) -> None:
        super().__init__(copy)
        self.location = str(original)
        self._locks = ReadOnlyLocks(original.resolve())


@asynccontextmanager
async def open_snapshot(original: Path) -> AsyncIterator[SqliteDatabase]:
    with reporting_errors(original):
        folder = tempfile.TemporaryDirectory(prefix="flue-store-")
    with folder:
        copy = Path(folder.name) / "copy.db"
        await retry_while_busy(original, lambda: _copy(original.resolve(), copy))
        database = _Snapshot(copy, original)
        try:
            yield database
        finally:
            await database.close()


async def _copy(original: Path, copy: Path) -> None:
    """Raises BlockingIOError if someone else writes to the store meanwhile."""
    with ExitStack() as stack:
        with suppress(FileNotFoundError, PermissionError):
            lock = stack.enter_context(open(lock_folder(original) / TRANSACTION_LOCK, "rb"))
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        before = _versions(original)
        for suffix in _SUFFIXES:
            Path(f"{copy}{suffix}").unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{original}{suffix}", f"{copy}{suffix}")
        if _versions(original) != before:
            raise BlockingIOError


def _versions(database: Path) -> dict[str, tuple[int, int]]:
    """The size and the time of the last change of each file that exists."""
    versions = {}
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            status = Path(f"{database}{suffix}").stat()
            versions[suffix] = (status.st_size, status.st_mtime_ns)
    return versions
