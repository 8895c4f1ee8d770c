"""Whether a file lies on a file system that other machines share."""

import os
from contextlib import suppress
from pathlib import Path

MOUNT_TABLE = Path("/proc/self/mountinfo")

_SHARED_TYPES = {"nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "vboxsf", "ceph", "lustre", "gpfs", "fuse"}


def is_on_shared_file_system(path: Path) -> bool:
    """False where there is no mount table to read, as on macOS."""
    with suppress(OSError):
        device = path.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        # See proc_pid_mountinfo(5). The device is the third field, and the type, as in "fuse.sshfs", follows a dash.
        for line in os.fsdecode(MOUNT_TABLE.read_bytes()).split("\n"):
            fields = line.split(" ")
            if fields[2:3] == [number]:
                return fields[fields.index("-") + 1].partition(".")[0] in _SHARED_TYPES
    return False
