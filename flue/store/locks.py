"""Locks for SQLite, which end when their process dies."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

lock_descriptors: set[int] = set()
"""The files and sockets by which this process holds locks."""


def _drop_in_child() -> None:
    # A tool's forked worker would otherwise keep a dead run's lock.
    while lock_descriptors:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), lock_descriptors.pop(), inheritable=False)


os.register_at_fork(after_in_child=_drop_in_child)


class FileLocks:
    def __init__(self, database: Path) -> None:
        self._folder = Path(f"{database}-locks")
        self._held: dict[str, int] = {}

    def lock(self, name: str) -> bool:
        self._folder.mkdir(exist_ok=True)
        path = self._folder / name
        while True:
            descriptor = os.open(path, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW, 0o644)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last owner removes the file, perhaps after we opened it.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                        lock_descriptors.add(descriptor)
                        self._held[name] = descriptor
                        return True
            except BlockingIOError:
                return False
            finally:
                if name not in self._held:
                    os.close(descriptor)

    def unlock(self, name: str) -> None:
        if (descriptor := self._held.pop(name, None)) is None:
            return
        with suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path := self._folder / name)):
                path.unlink()
        lock_descriptors.discard(descriptor)
        os.close(descriptor)


class MemoryLocks:
    """For a database in memory, whose one connection an Engine may lend to several stores."""

    _owners: dict[tuple[object, str], "MemoryLocks"] = {}

    def __init__(self, connection: object) -> None:
        self._connection = connection

    def lock(self, name: str) -> bool:
        return self._owners.setdefault((self._connection, name), self) is self

    def unlock(self, name: str) -> None:
        if self._owners.get((self._connection, name)) is self:
            del self._owners[self._connection, name]
