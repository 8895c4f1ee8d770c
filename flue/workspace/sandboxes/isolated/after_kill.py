"""Sets new git metadata aside when flue is killed and cannot do so itself.

A watcher process waits for flue to die, and then runs `main`. What the git guard knows reaches it through a journal:
an unnamed file of JSON lines that both processes have open.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import flue
from flue._util.processes import child_environment, if_killed
from flue.workspace.sandboxes.files import inside, inside_any, outermost, real
from flue.workspace.sandboxes.isolated.container import python_environment
from flue.workspace.sandboxes.isolated.git_guard import GitGuard
from flue.workspace.sandboxes.survey import Survey

_PROGRAM = f"import sys; sys.path += sys.argv[2:]; from {__name__} import main; main(int(sys.argv[1]))"
_WAIT_SECONDS = 5.0


class Journal:
    def __init__(self, file: IO[bytes], guard: GitGuard) -> None:
        self._file = file
        self._guard = guard
        self._written: dict[str, Any] = {}

    def update(self, sandbox_pid: int) -> None:
        """Append what has changed since the last call."""
        facts = {"pid": sandbox_pid, "guard": self._guard.save(), "period": self._guard.latest_busy_period}
        changed = {name: value for name, value in facts.items() if self._written.get(name) != value}
        self._file.write(json.dumps(changed).encode() + b"\n")
        self._file.flush()
        self._written = facts


@contextmanager
def set_aside_if_killed(guard: GitGuard, writable: list[Path]) -> Iterator[Journal]:
    """`writable` is where the shell can write. The watcher imports nothing from there, unless flue itself is there."""
    folders = [real(entry) for entry in sys.path]
    safe = [folder for folder in folders if inside(folder, real(sys.prefix)) or not inside_any(folder, writable)]
    import_path = [str(folder) for folder in (*safe, Path(flue.__file__).parents[1])]
    with tempfile.TemporaryFile() as file:
        command = [real(sys.executable).as_posix(), "-I", "-S", "-c", _PROGRAM, str(file.fileno()), *import_path]
        env = child_environment(python_environment())
        with if_killed('exec "$@"', *command, env=env, pass_fds=[file.fileno()]):
            yield Journal(file, guard)


def main(descriptor: int) -> None:
    facts: dict[str, Any] = {}
    periods: dict[float, float] = {}
    with open(descriptor, "rb") as file:
        file.seek(0)
        for line in file.read().split(b"\n")[:-1]:  # The kill may have cut the last line short.
            facts |= json.loads(line)
            start, end = facts["period"]
            periods[start] = end
    if facts:
        _wait_for_exit(facts["pid"])
        guard = GitGuard.restore(facts["guard"], periods)
        guard.set_aside_everywhere(Survey(outermost(guard.writable)).checkouts)


def _wait_for_exit(pid: int) -> None:
    """The sandbox's first process is the last to end. With flue gone, it may stay behind as a zombie."""
    import psutil

    deadline = time.monotonic() + _WAIT_SECONDS
    with suppress(psutil.Error):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)
