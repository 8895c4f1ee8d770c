"""Adds mounts to a sandbox that is running, which bubblewrap cannot do: `mounter.py PID [KIND SOURCE TARGET]...`.

This is a program of its own, because only a process with one thread can enter a namespace. It has the right to mount
there because the user owns the sandbox's namespaces. The processes inside have given that right up.
"""

import ctypes
import fcntl
import os
import sys

_MS_RDONLY = 1
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_NOEXEC = 8
_MS_REMOUNT = 32
_MS_BIND = 4096
_MS_REC = 16384
_MNT_DETACH = 2
_NS_GET_USERNS = 0xB701

_libc = ctypes.CDLL(None, use_errno=True)


def check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = (os.fsencode(source), os.fsencode(target))
    check(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), os.fsencode(options)))


def enter(pid: str) -> None:
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        check(_libc.setns(owner, 0))
    check(_libc.setns(mounts, 0))


def bind_read_only(source: str, target: str) -> None:
    mount(source, target, flags=_MS_BIND | _MS_REC)
    kept = os.statvfs(target).f_flag & _MS_NOEXEC  # The kernel refuses to drop a flag that the host has set.
    mount("", target, flags=_MS_REMOUNT | _MS_BIND | _MS_RDONLY | _MS_NOSUID | _MS_NODEV | kept)


def overlay(spare_folder: str, target: str) -> None:
    """Make `target` writable, with the changes kept in memory."""
    mount("tmpfs", spare_folder, "tmpfs")
    try:
        os.mkdir(f"{spare_folder}/upper")
        os.mkdir(f"{spare_folder}/work")
        os.chdir(target)  # The options have no safe way to spell every path.
        options = f"lowerdir=.,upperdir={spare_folder}/upper,workdir={spare_folder}/work,userxattr"
        mount("overlay", target, "overlay", _MS_NOSUID | _MS_NODEV, options)
    finally:
        _libc.umount2(os.fsencode(spare_folder), _MNT_DETACH)


def main(pid: str, *words: str) -> None:
    """A mount that fails is reported, and the others are still made."""
    enter(pid)
    for kind, source, target in zip(words[::3], words[1::3], words[2::3], strict=True):
        try:
            if kind == "overlay":
                overlay(source, target)
            elif kind == "--ro-bind":
                bind_read_only(source, target)
            else:
                mount(source, target, flags=_MS_BIND | _MS_REC)
        except OSError as error:
            print(f"{target!r}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
