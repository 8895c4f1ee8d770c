"""Keeps a SQLite file sound in a process that also runs the user's code.

SQLite relies on POSIX locks, and a process loses all of those on a file as soon as it closes any descriptor of that
file ("How To Corrupt An SQLite Database File", section 2.2). A tool does that just by reading the store. So each of
SQLite's locks is backed up here by one that cannot be lost in that way:

- The locks of a transaction or a checkpoint: flue's processes take turns, by an `flock` on a file of their own.
- The read locks that say "I have the database open". Without them, another process that closes the database takes
  itself for the last user and deletes the write-ahead log, and one that opens it takes itself for the first and
  truncates the `-shm` file. We hold the same bytes with OFD locks, which every SQLite client sees.

Where the system has no OFD locks, the database uses a rollback journal, which needs no lock between transactions.
So it does on a network file system, whose machines cannot share the memory that a write-ahead log needs.
"""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from flue.store.database import unavailable
from flue.store.git_ignore import ignore_in_git
from flue.store.locks import LockFile, close_descriptor, has_range_locks, lock_descriptors, lock_folder, lock_range
from flue.store.mounts import is_on_shared_file_system

TRANSACTION_LOCK = "flue-transaction"

# The start and the length of the bytes that SQLite read-locks while it has a database open in WAL mode. Both are part
# of its file format: SHARED_FIRST and SHARED_SIZE in os.h, and UNIX_SHM_DMS in os_unix.c.
_OPEN_BYTES = {"": (0x40000002, 510), "-shm": (128, 1)}
_CLOSING_SECONDS = 0.1
_CHECK_SECONDS = 0.02
"""How often writes check that the files are still there. The check before an outcome is reported is never skipped."""

_files: dict[tuple[int, int], "SqliteFile"] = {}
"""The open files, by device and inode."""
_files_lock = threading.RLock()


def _forget_files_in_child() -> None:
    global _files_lock
    _files_lock = threading.RLock()
    _inherited.extend(_files.values())
    _files.clear()


_inherited: list["SqliteFile"] = []
"""A forked child must neither use nor close its parent's connections."""
os.register_at_fork(after_in_child=_forget_files_in_child)


def open_file(path: Path, user: object, *, create: bool) -> "SqliteFile":
    """The process's one `SqliteFile` for this file. It stays open until `user` has called `close` or is gone."""
    with _files_lock:
        _close_unused_files()
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        identity = _identity(path)
        if identity not in _files:
            _files[identity] = SqliteFile(path.resolve(), identity)
        _files[identity].users.add(user)
        return _files[identity]


def _close_unused_files() -> None:
    for identity, file in list(_files.items()):
        if not file.users and file.close_if_possible():
            del _files[identity]


class SqliteFile:
    def __init__(self, path: Path, identity: tuple[int, int]) -> None:
        self.path = path
        self.users: WeakSet[object] = WeakSet()
        self.in_wal_mode = False
        self._identities = {str(path): identity}
        """The device and inode that each of the database's files had when we opened it."""
        self._thread_lock = threading.Lock()
        self._process_lock = LockFile(lock_folder(path) / TRANSACTION_LOCK)
        self._descriptors: dict[str, int] = {}
        """The descriptors that hold the OFD locks, by the suffix of their file."""
        self._connection: sqlite3.Connection | None = None
        self._can_use_wal = False
        self._ready_to_write = False
        self._in_use = False
        self._next_check = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Be the only one of flue's threads and processes that uses the database. Raises BlockingIOError if busy."""
        if not self._thread_lock.acquire(timeout=0.01):
            raise BlockingIOError
        try:
            lock_descriptor = self._process_lock.acquire()
            try:
                if not self._in_use:
                    self._can_use_wal = has_range_locks(lock_descriptor) and not is_on_shared_file_system(self.path)
                    self._in_use = True
                yield
            finally:
                self._process_lock.release()
        finally:
            self._thread_lock.release()

    def connection(self) -> sqlite3.Connection:
        """flue's own connection, which the stores of this process share. Call this during a turn."""
        if self._connection is None:
            self.check_unchanged()
            self._connection = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        return self._connection

    def prepare(self, connection: sqlite3.Connection, *, write: bool) -> None:
        """Set the journal mode and take the OFD locks, if not yet done. Call this in a turn, before a transaction."""
        if write and time.monotonic() >= self._next_check:
            self.check_unchanged()
            self._next_check = time.monotonic() + _CHECK_SECONDS
        if self.in_wal_mode and (self._ready_to_write or not write):
            return
        if write and self.path.stat().st_size == 0:
            ignore_in_git(self.path)
            # These belong to a deleted database of the same name, which some process may still have open.
            for suffix in ("-wal", "-shm"):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        if write and not self._ready_to_write:  # not sooner, so that a file that we refuse stays untouched
            connection.execute(f"PRAGMA journal_mode={'WAL' if self._can_use_wal else 'DELETE'}").fetchall()
        connection.execute("PRAGMA schema_version").fetchall()  # the first read opens the log
        if self._can_use_wal and connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            self._hold_open_locks()
        self._ready_to_write |= write

    def check_unchanged(self) -> None:
        """Raise if a file has been deleted or replaced, since whatever is written to it is lost."""
        if not self._is_unchanged():
            remedy = "Keep tools away from its files and start again"
            raise unavailable(self.path, "was deleted or replaced while it was in use", remedy)

    def sync_log(self) -> None:
        """Flush the write-ahead log to disk. Unlike `synchronous=FULL`, this takes no turn and delays no other run."""
        with suppress(FileNotFoundError), open(f"{self.path}-wal", "rb", buffering=0) as log:
            os.fsync(log)

    def close(self, user: object) -> None:
        with _files_lock:
            self.users.discard(user)
            _close_unused_files()

    def close_if_possible(self) -> bool:
        """Release everything, and say whether the descriptors could be closed too.

        Closing them would drop the POSIX locks of any connection that the application has to the same database. So
        they stay open for as long as the `-shm` file shows that there may be one.
        """
        if self._in_use:
            self._disconnect()
        if self._descriptors and self._is_unchanged() and os.path.exists(f"{self.path}-shm"):
            return False
        while self._descriptors:
            close_descriptor(self._descriptors.popitem()[1])
        return True

    def _hold_open_locks(self) -> None:
        identities = {f"{self.path}{suffix}": _identity(f"{self.path}{suffix}") for suffix in ("-wal", "-shm")}
        for suffix, byte_range in _OPEN_BYTES.items():
            if suffix in self._descriptors and not os.fstat(self._descriptors[suffix]).st_nlink:
                close_descriptor(self._descriptors.pop(suffix))
            if suffix not in self._descriptors:
                self._descriptors[suffix] = os.open(f"{self.path}{suffix}", os.O_RDONLY)
                lock_descriptors.add(self._descriptors[suffix])
            lock_range(self._descriptors[suffix], fcntl.F_RDLCK, *byte_range)
        self._identities = identities | self._identities
        self.in_wal_mode = True

    def _release_open_locks(self) -> None:
        for suffix, descriptor in self._descriptors.items():
            lock_range(descriptor, fcntl.F_UNLCK, *_OPEN_BYTES[suffix])

    def _disconnect(self) -> None:
        """If this is the last connection, SQLite moves the log into the database as it closes. That needs a turn."""
        with ExitStack() as stack:
            has_turn = self._wait_for_turn(stack)
            if self._connection and not self._is_unchanged():
                # The log belongs to the file that we opened. SQLite would apply it to one that has taken its place.
                with suppress(sqlite3.Error):
                    self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            if has_turn:
                self._release_open_locks()
            if self._connection:
                self._connection.close()
            self._release_open_locks()
            if has_turn and not os.path.exists(f"{self.path}-shm"):
                self._process_lock.remove()
                with suppress(OSError):
                    lock_folder(self.path).rmdir()
        self._process_lock.close()
        self._connection = None
        self._identities = {str(self.path): self._identities[str(self.path)]}
        self._in_use = False
        self._ready_to_write = False
        self.in_wal_mode = False

    def _wait_for_turn(self, stack: ExitStack) -> bool:
        """Try briefly for a turn. A process that keeps the database busy for longer will be the last to close it."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        while time.monotonic() < deadline:
            try:
                stack.enter_context(self.turn())
                return True
            except BlockingIOError:
                time.sleep(0.001)
            except OSError:  # the folder is gone
                break
        return False

    def _is_unchanged(self) -> bool:
        try:
            return all(_identity(path) == identity for path, identity in self._identities.items())
        except OSError:
            return False


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
