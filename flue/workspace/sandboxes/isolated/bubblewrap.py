"""Whether bubblewrap works on this machine, and what to do if it does not."""

import functools
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from flue.workspace.sandboxes.programs import host_program

ISOLATION = "--unshare-all --cap-drop ALL --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc"

_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_CURE = (
    "AppArmor keeps it from making a user namespace. Allow that with: echo 'abi <abi/4.0>, profile bwrap {program}"
    " flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r"
    " /etc/apparmor.d/bwrap. On a throwaway machine, such as a CI runner, this does too: sudo sysctl -w"
    " kernel.apparmor_restrict_unprivileged_userns=0"
)


def isolation_problem(workspace: Path) -> str | None:
    """Why commands cannot be isolated on this machine, with the cure. None if they can."""
    program = host_program("bwrap", workspace)
    if not program:
        return "bubblewrap (bwrap) is not installed. On Linux, install it, as with `sudo apt install bubblewrap`"
    reason = _failure_of(program)
    if not reason:
        return None
    cure = "Allow user namespaces, or choose the local sandbox"
    if _apparmor_forbids_namespaces() or "RTM_NEWADDR" in reason:
        cure = _APPARMOR_CURE.format(program=os.path.realpath(program))
    return f"bubblewrap does not work here ({reason}). {cure}"


def _apparmor_forbids_namespaces() -> bool:
    with suppress(OSError):
        return _APPARMOR_SWITCH.read_text().strip() == "1"
    return False


@functools.cache
def _failure_of(program: str) -> str | None:
    command = [program, *ISOLATION.split(), "/bin/sh", "-c", ":"]
    try:
        env = {"PATH": os.defpath}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=env, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if not done.returncode:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
