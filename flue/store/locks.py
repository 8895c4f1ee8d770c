"""Locks on files, which end when their process dies. None of them ends because other code closes the same file."""

import fcntl
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol

lock_descriptors: set[int] = set()
"""The files and sockets through which this process holds locks."""


def _drop_locks_in_child() -> None:
    # A worker that a tool has forked would otherwise keep the locks of a run that has died.
    while lock_descriptors:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), lock_descriptors.pop(), inheritable=False)


os.register_at_fork(after_in_child=_drop_locks_in_child)


def close_descriptor(descriptor: int) -> None:
    lock_descriptors.discard(descriptor)
    os.close(descriptor)


def lock_range(descriptor: int, kind: int, start: int, length: int) -> None:
    """Set an open file description (OFD) lock on some bytes. Raises BlockingIOError if another lock is in the way.

    `kind` is F_RDLCK or F_UNLCK. Such a lock conflicts with the POSIX locks that SQLite takes, but belongs to this
    descriptor rather than to the process.
    """
    if sys.platform == "darwin":
        command = 90  # F_OFD_SETLK in <sys/fcntl.h>, which most builds of Python do not export
        request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
    else:
        command = 37  # F_OFD_SETLK on Linux
        request = struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)
    fcntl.fcntl(descriptor, command, request)


def has_range_locks(descriptor: int) -> bool:
    """Whether `lock_range` works on this system and file system."""
    if sys.platform not in ("linux", "darwin"):
        return False
    try:
        lock_range(descriptor, fcntl.F_UNLCK, 0, 1)
    except OSError:
        return False
    return True


class LockFile:
    """An exclusive `flock` on a file that is made on demand, and that its holder may remove."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def acquire(self) -> int:
        """Returns the file's descriptor. Raises BlockingIOError if someone else holds the lock."""
        while True:
            if self._descriptor is None:
                self._descriptor = self._open()
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(self._descriptor).st_nlink:
                return self._descriptor
            self.close()  # the last holder removed the file after we had opened it

    def release(self) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def remove(self) -> None:
        """Only the holder may call this."""
        with suppress(OSError):
            if self._descriptor is not None and os.path.samestat(os.fstat(self._descriptor), self.path.stat()):
                self.path.unlink()
        self.close()

    def close(self) -> None:
        if self._descriptor is not None:
            close_descriptor(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        flags = os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW
        while True:
            try:
                descriptor = os.open(self.path, flags, 0o644)
            except FileNotFoundError:
                _make_folder(self.path.parent)
            else:
                lock_descriptors.add(descriptor)
                return descriptor


def _make_folder(folder: Path) -> None:
    """Unlike `mkdir(exist_ok=True)`, this does not fail if another process makes the folder and removes it again."""
    try:
        os.mkdir(folder)
    except FileExistsError:
        if folder.is_symlink() and not folder.exists():
            raise


def lock_folder(database: Path) -> Path:
    return Path(f"{database}-locks")


class ConversationLocks(Protocol):
    def lock(self, name: str) -> bool: ...

    def unlock(self, name: str) -> None: ...


class FileLocks:
    """A lock file for each conversation that is in use."""

    def __init__(self, database: Path) -> None:
        self._folder = lock_folder(database)
        self._held: dict[str, LockFile] = {}

    def lock(self, name: str) -> bool:
        file = LockFile(self._folder / name)
        try:
            file.acquire()
        except BlockingIOError:
            file.close()
            return False
        self._held[name] = file
        return True

    def unlock(self, name: str) -> None:
        if file := self._held.pop(name, None):
            file.remove()


class ReadOnlyLocks:
    """Tells whether a conversation is in use, in a folder where no lock file can be made."""

    def __init__(self, database: Path) -> None:
        self._folder = lock_folder(database)

    def lock(self, name: str) -> bool:
        try:
            with suppress(FileNotFoundError), open(self._folder / name, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self, name: str) -> None:
        """Nothing is held."""


class MemoryLocks:
    """For a database in memory, which several stores may reach through one Engine."""

    _owners: dict[tuple[object, str], "MemoryLocks"] = {}

    def __init__(self, database: object) -> None:
        self._database = database

    def lock(self, name: str) -> bool:
        return self._owners.setdefault((self._database, name), self) is self

    def unlock(self, name: str) -> None:
        if self._owners.get((self._database, name)) is self:
            del self._owners[self._database, name]
