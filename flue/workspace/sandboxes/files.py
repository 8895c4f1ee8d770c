"""Reading and replacing files on this machine.

A `place` is an absolute path without links, which the path policy has checked. A background process could turn one of
its folders into a link after that check, so a place is opened one folder at a time, and no link is followed.
"""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from flue.inputs import TEXT_BYTES

# O_PATH, which only Linux has, also passes through a folder that may not be listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def inside(path: str | Path, folder: str | Path) -> bool:
    """Whether `path` is `folder` or lies in it, judged by their text."""
    return f"{path}/".startswith(f"{folder}".rstrip("/") + "/")


def inside_any(path: str | Path, folders: Iterable[Path]) -> bool:
    return any(inside(path, folder) for folder in folders)


def outermost(paths: Iterable[Path]) -> list[Path]:
    """The paths that do not lie in another of them."""
    kept: list[Path] = []
    for path in sorted(paths):
        if not (kept and inside(path, kept[-1])):
            kept.append(path)
    return kept


def is_real_folder(path: Path) -> bool:
    """Whether `path` is a folder, with no link on the way to it."""
    return os.path.isdir(path) and real(path) == path


def signature(path: str | Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file does. None if there is no such file."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def open_folder(place: Path, *, create: bool = False) -> Iterator[int]:
    """Gives a descriptor of the folder. With `create`, missing folders are made."""
    folder = os.open("/", _PASS_THROUGH)
    try:
        for name in place.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=folder):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent = folder
            folder = os.open(name, _PASS_THROUGH, dir_fd=parent)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


@contextmanager
def _open_for_listing(place: Path, *, create: bool = False) -> Iterator[int]:
    with open_folder(place, create=create) as passed:
        folder = os.open(".", os.O_RDONLY, dir_fd=passed)
    try:
        yield folder
    finally:
        os.close(folder)


def list_folder(place: Path) -> list[str]:
    """The sorted names in a folder. Those of folders end in a slash."""
    with _open_for_listing(place) as folder, os.scandir(folder) as entries:
        return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)


def open_regular(place: Path) -> BinaryIO:
    """Open a file for reading. A pipe or a device is refused, because it could block for ever."""
    with open_folder(place.parent) as folder:
        return _open_regular_in(folder, place.name or ".")


def _open_regular_in(folder: int, name: str) -> BinaryIO:
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY, dir_fd=folder)
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    raise OSError(errno.EINVAL, "it is not a regular file")


def read_whole(place: Path, limit: int = TEXT_BYTES) -> bytes:
    with open_regular(place) as file:
        return _read_up_to(file, limit)


def _read_up_to(file: BinaryIO, limit: int) -> bytes:
    if os.fstat(file.fileno()).st_size > limit:
        raise OSError(errno.EFBIG, f"it is over the limit of {limit >> 20} MB")
    return file.read()


def content_of(path: Path, limit: int = TEXT_BYTES) -> bytes | None:
    """The content of the file that `path` leads to, or None if it cannot be read."""
    with suppress(OSError):
        return read_whole(real(path), limit) if os.path.exists(path) else None
    return None


def named_in(file: Path, label: str) -> Path | None:
    """The path on the line of `file` that starts with the pattern `label`. `file` must not be a link."""
    with suppress(OSError):
        text = os.fsdecode(read_whole(real(file.parent) / file.name))
        if found := re.search(f"(?m)^{label}([^\0\n]+)$", text):
            return Path(os.path.normpath(file.parent / found[1].strip()))
    return None


def update_file(place: Path, change: Callable[[bytes | None], bytes]) -> None:
    """Replace the file's content, which is None if it is new, with what `change` makes of it."""
    if not place.parent.exists():
        change(None)  # If the change is refused, no folders are left behind.
    with _open_for_listing(place.parent, create=True) as folder:
        # The lock is on the folder, because the file is about to be replaced. It holds across processes.
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(folder, fcntl.LOCK_EX)
        old: bytes | None = None
        status = None
        with suppress(FileNotFoundError), _open_regular_in(folder, place.name) as file:
            old = _read_up_to(file, TEXT_BYTES)
            status = os.fstat(file.fileno())
        new = change(old)
        if new != old:
            _replace(folder, place.name, new, status)


def _replace(folder: int, name: str, data: bytes, old: os.stat_result | None) -> None:
    """Write the whole file or nothing, and keep its mode and owner."""
    if old and not os.access(name, os.W_OK, dir_fd=folder):
        raise PermissionError(errno.EACCES, "it is read-only")
    draft = f".flue-{os.urandom(6).hex()}.tmp"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(PermissionError):
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            os.fsync(descriptor)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
