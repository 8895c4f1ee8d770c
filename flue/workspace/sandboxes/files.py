"""Reading and replacing a file on this machine, at a place that the policy has let through."""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from flue.inputs import TEXT_BYTES
from flue.workspace.sandboxes.policy import real


def open_regular(place: Path) -> BinaryIO:
    """Never a pipe or a device, which could block for ever."""
    descriptor = os.open(place, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
    if stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
        return open(descriptor, "rb")
    os.close(descriptor)
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "it is a folder")
    raise OSError(errno.EINVAL, "it is not a regular file")


def read_whole(place: Path, limit: int = TEXT_BYTES) -> bytes:
    with open_regular(place) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise OSError(errno.EFBIG, f"it is over the limit of {limit >> 20} MB")
        return file.read()


def content_of(path: Path, limit: int = TEXT_BYTES) -> bytes | None:
    """Through links. None for what cannot be read."""
    with suppress(OSError):
        return read_whole(real(path), limit)
    return None


def named_in(file: Path, label: str) -> Path | None:
    """The path on the line of `file` that starts with the pattern `label`. `file` must not be a link."""
    with suppress(OSError):
        if found := re.search(f"(?m)^{label}([^\0\n]+)$", os.fsdecode(read_whole(file))):
            return Path(os.path.normpath(file.parent / found[1].strip()))
    return None


def update_file(place: Path, change: Callable[[bytes | None], bytes]) -> None:
    if not place.parent.exists():
        change(None)  # a change that is refused leaves no folders behind
        place.parent.mkdir(parents=True, exist_ok=True)
    # The folder is locked, because the file is about to be another one. This holds across processes.
    folder = os.open(place.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # some network file systems cannot
            fcntl.flock(folder, fcntl.LOCK_EX)
        old = read_whole(place) if place.exists() else None
        if (new := change(old)) != old:
            _replace(place, new)
    finally:
        os.close(folder)


def _replace(place: Path, data: bytes) -> None:
    """All of it or nothing, with the mode and owner kept."""
    old = place.stat() if place.exists() else None
    if old and not os.access(place, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    draft = place.with_name(f".flue-{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file.fileno())
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)
