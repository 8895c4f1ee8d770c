"""The process's stdout and stderr. Once guarded, nothing reaches stdout except through here."""

import fcntl
import io
import logging
import os
import sys
import termios
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import click

from flue._util.redaction import log, mask
from flue._util.text import fix_surrogates, printable
from flue.cli.options import DISPLAYS
from flue.cli.supervisor import SINGLE_RUN, supervisor
from flue.cli.supervisor_process import write_all
from flue.display.activity import Activity
from flue.display.outputs import output
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.events import Event, Listener, Logged, Settled
from flue.inputs import empty_stdin


class _Stderr(io.FileIO):
    """Unbuffered, and unharmed by a reader that has gone away."""

    def write(self, data: Any, /) -> int:
        with suppress(OSError):
            write_all(self.fileno(), data)
        return len(data)

    def close(self) -> None:
        """Stay open: `sys.stdout = io.TextIOWrapper(sys.stdout.buffer)` closes us with the wrapper that it drops."""


class _DebugLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(mask(fix_surrogates(self.format(record))))
        console.err("".join(f"debug {record.relativeCreated:.0f} ms: {line}\n" for line in text.splitlines()))


class Console:
    def __init__(self) -> None:
        self.writing = False
        self.listeners: list[Listener] = []
        self._stdout = 1
        self._stdin: int | None = None
        self.output_lost = False
        self._settled = threading.Lock()
        self._status = 130

    def guard(self) -> None:
        """Keep stdout for ourselves and point descriptor 1 at stderr, which catches child processes too."""
        if self._stdout != 1:
            return
        while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
            pass  # fills a standard descriptor that was closed; writing to it fails, as it should
        os.close(spare)
        self._stdout = fcntl.fcntl(1, fcntl.F_DUPFD_CLOEXEC, 3)
        os.dup2(2, 1)
        # A forked worker that outlived us would keep the reader of stdout waiting.
        os.register_at_fork(after_in_child=lambda: os.dup2(2, self._stdout, inheritable=False))
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(_Stderr(number, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
            for number in (1, 2)
        )

    def detach_stdin(self) -> None:
        """Give the user's code an empty stdin, so that it cannot eat the input of a shell loop. A terminal stays."""
        if self._stdin is None and not os.isatty(0):
            self._stdin = fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, 3)
            empty_stdin()

    def take_unread_stdin(self) -> bool:
        """Whether input waits on the stdin that was detached. It says so only once."""
        waiting = bytes(4)
        if self._stdin is not None:
            with suppress(OSError):
                waiting = fcntl.ioctl(self._stdin, termios.FIONREAD, waiting)
            if any(waiting):
                os.close(self._stdin)
                self._stdin = None
        return any(waiting)

    @property
    def stdout_descriptor(self) -> int:
        return self._stdout

    def out(self, text: str, lines: Sequence[int] = ()) -> None:
        """Write to the real stdout, whole. After a failure the exit status is 1. `text` settles these batch `lines`."""
        if self.output_lost:
            return
        self.writing = True
        try:
            data = self.for_stdout(text).encode()
            if not supervisor.write(data, [*lines, SINGLE_RUN] if self._settled.locked() else lines):
                write_all(self._stdout, data)
        except OSError as error:
            self.lose_output(f"the output could not be written: {error.strerror}")
        finally:
            self.writing = False

    def for_stdout(self, text: str) -> str:
        return fix_surrogates(printable(text) if os.isatty(self._stdout) else text)

    def lose_output(self, why: str) -> None:
        self.output_lost = True
        self.err(f"✗ {printable(why)}\n")

    def err(self, text: str) -> None:
        with suppress(OSError):
            write_all(2, text.encode(errors="replace"))

    def note(self, text: str) -> None:
        """A notice for people, from outside any run."""
        self.activity()(Logged(text))

    def activity(self, *, quiet: bool = False) -> Activity:
        terminal = os.isatty(2)
        colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        columns = os.get_terminal_size(2).columns if terminal else 0
        return Activity(self.err, colour=colour, width=columns or None, quiet=quiet)

    def debug(self) -> None:
        log.setLevel(logging.DEBUG)
        log.addHandler(_DebugLines())
        log.propagate = False

    def listen(self, event: Event) -> None:
        """Pass an event to every listener. Only the first envelope counts."""
        if isinstance(event, Settled) and not self._settled.acquire(blocking=False):
            return
        for listener in self.listeners:
            listener(event)
        if isinstance(event, Settled):
            self._status = event.envelope.exit_status

    def exit_status(self, status: int | None = None) -> int:
        """`status`, by default the envelope's, unless output was lost."""
        status = self._status if status is None else status
        return 1 if self.output_lost and status == 0 else status

    def fail(self, error: BaseException, given: Mapping[str, str]) -> int:
        """Report a failure that no run has reported, in the display that was asked for."""
        if isinstance(error, click.ClickException):
            context = getattr(error, "ctx", None)
            advice = f" See `{context.command_path if context else 'flue'} --help`"
            error = FlueError("usage_error", error.format_message() + advice)
        if not self.listeners:
            display = given.get("display", "text").lower()
            self.listeners = [self.activity(), output(display if display in DISPLAYS else "text", self.out)]
        self.listen(Settled(Envelope.unadmitted(error, given.get("id") or None)))
        return self.exit_status()


console = Console()
