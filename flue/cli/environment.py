"""Sets up an agent file's packages before its command starts, while stdin and stdout are still untouched."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flue.cli import STOP_SIGNALS


def in_agent_environment(command: Callable[..., int]) -> Callable[..., int]:
    """Decorates a command whose argument `path` may be an agent file."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> int:
        path = arguments["path"]
        if path and os.path.isfile(path) and os.access(path, os.R_OK):
            _enter(path, quiet=arguments.get("quiet", False), trusted=arguments["trust"])
        return command(**arguments)

    return run_command


def _enter(path: Path, *, quiet: bool, trusted: bool) -> None:
    from flue.project.venv import find_venv

    venv = find_venv(path)
    if b"# /// script" not in path.read_bytes() and (venv is None or venv.has_our_python):
        return
    from flue.cli.console import console
    from flue.project.config import find_root
    from flue.project.environment import prepare_environment
    from flue.project.trust import require_trust

    if not trusted:  # installing a package may run its code
        require_trust(find_root(), [path])
    if python := prepare_environment(path, venv, note=lambda text: None if quiet else console.note(text)):
        # A signal that arrives now is kept for the new process, which unblocks it when it can answer.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        os.execv(python, [str(python), "-P", "-m", "flue", *sys.argv[1:]])
