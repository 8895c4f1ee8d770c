"""Locks beside a SQLite file, which the kernel frees when their process dies."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

_descriptors: set[int] = set()


def _drop_in_child() -> None:
    # A tool's forked worker would otherwise keep a dead run's lock.
    while _descriptors:
        os.close(_descriptors.pop())


os.register_at_fork(after_in_child=_drop_in_child)


class FileLocks:
    def __init__(self, database: Path) -> None:
        self._folder = Path(f"{database.resolve()}-locks")
        self._held: dict[str, int] = {}

    def lock(self, name: str) -> bool:
        self._folder.mkdir(exist_ok=True)
        path = self._folder / name
        descriptor = os.open(path, os.O_CREAT | os.O_RDONLY, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last owner removes the file, perhaps after we opened it.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                _descriptors.add(descriptor)
                self._held[name] = descriptor
                return True
        except (BlockingIOError, FileNotFoundError):
            pass
        os.close(descriptor)
        return False

    def unlock(self, name: str) -> None:
        descriptor = self._held.pop(name)
        with suppress(OSError):
            (self._folder / name).unlink()
        _descriptors.discard(descriptor)
        os.close(descriptor)
