"""A second process that prints the envelopes if this one freezes.

A sync tool runs on a thread. If it calls C code that keeps the GIL, such as a regular expression that backtracks for
ever, then no Python code of ours can run again: no timer, no signal handler and no other thread. So before the first
sync function of the user's is called, a supervisor starts. It is told in advance what to print for each run, and it
learns of deadlines and signals without our help. From then on it is the only writer of stdout, so that no run can get
two envelopes.
"""

import marshal
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec

from flue.cli import supervisor_process as script

Fallback = Callable[[], tuple[str, str]]
"""Gives what to print for a run if the process freezes: after a timeout, and after a signal."""

SINGLE_RUN = 0
"""The number of a command's only run. The runs of a batch have the numbers of their lines."""


class Supervisor:
    def __init__(self) -> None:
        self.is_running = False
        self._was_started = False
        self._unsent: dict[int, Fallback] = {}
        self._deadline = math.inf
        self._sending = threading.Lock()
        self._writing = threading.Lock()

    def start(self, stdout: int) -> None:
        """Call this on the main thread. If no process can be started, the run goes on without a supervisor."""
        if self._was_started:
            return
        self._was_started = True
        with suppress(OSError), self._sending:
            self._spawn(stdout)
            self.is_running = True
            self._send({number: _encoded(fallback) for number, fallback in self._unsent.items()})
            self._unsent.clear()
            self.take_over_at(self._deadline)

    def prepare(self, number: int, fallback: Fallback) -> None:
        with self._sending:
            if self.is_running:
                self._send({number: _encoded(fallback)})
            else:
                self._unsent[number] = fallback

    def take_over_at(self, deadline: float) -> None:
        """`deadline` is on the monotonic clock. This takes no lock, so a signal handler may call it."""
        self._deadline = deadline
        if self.is_running:
            with suppress(OSError):
                os.write(self._deadlines, repr(deadline).encode().ljust(script.DEADLINE_BYTES))

    def write(self, output: bytes, settled: Sequence[int]) -> bool:
        """Print `output`, which has the envelopes of the `settled` runs. False means that the caller must print it."""
        with self._writing:
            with self._sending:
                for number in settled:
                    self._unsent.pop(number, None)
                self._send({}, settled, output)
                if not self.is_running:
                    return False
            reply = os.read(self._replies, 1)
        if not reply:  # it was killed while it held the output
            raise OSError(0, "the supervisor process has ended")
        if errno := reply[0]:
            raise OSError(errno, os.strerror(errno))
        return True

    def _send(
        self, fallbacks: dict[int, tuple[bytes, bytes]], settled: Sequence[int] = (), output: bytes | None = None
    ) -> None:
        if self.is_running:
            try:
                script.write_all(self._requests, marshal.dumps((fallbacks, list(settled), output)))
            except BrokenPipeError:  # someone has killed it
                self.is_running = False

    def _spawn(self, stdout: int) -> None:
        import subprocess

        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        their_signals, self._signals = os.pipe()
        their_deadlines, self._deadlines = os.pipe()
        theirs = (their_requests, their_replies, their_signals, their_deadlines)
        command = [sys.executable, "-I", "-S", script.__file__, *map(str, (os.getpid(), *theirs)), _psutil_folder()]
        try:
            # Through a shell, it is no child of ours, and so it outlives `kill_all`.
            launcher = ["/bin/sh", "-c", '"$@" &', "sh", *command]
            subprocess.call(launcher, stdin=subprocess.DEVNULL, stdout=stdout, pass_fds=theirs, start_new_session=True)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        os.register_at_fork(after_in_child=self._leave_in_child)
        os.set_blocking(self._deadlines, False)
        os.set_blocking(self._signals, False)
        signal.set_wakeup_fd(self._signals)  # Python's C handler writes each signal's number there, without the GIL
        _exit_on(script.EXIT_SIGNAL, 130)

    def _leave_in_child(self) -> None:
        """A tool's forked worker must not keep the supervisor alive."""
        if self.is_running:
            self.is_running = False
            for descriptor in (self._requests, self._replies, self._signals, self._deadlines):
                os.close(descriptor)


def _psutil_folder() -> str:
    """The supervisor starts without `site`, so it is told where the one package that it may need is."""
    spec = find_spec("psutil")
    assert spec and spec.origin
    return os.path.dirname(os.path.dirname(spec.origin))


def _encoded(fallback: Fallback) -> tuple[bytes, bytes]:
    after_timeout, after_signal = fallback()
    return after_timeout.encode(errors="replace"), after_signal.encode(errors="replace")


def _exit_on(signal_number: int, status: int) -> None:
    """Make a signal end the process with `status`, by C functions alone, which need no GIL.

    A signal handler cannot be given an argument, but the destructor of a thread's value can. The signal goes to the
    main thread and ends it, and the end of that thread calls `_exit(status)`. A normal exit calls no such destructor.
    """
    import ctypes

    libc = ctypes.CDLL(None)
    key = ctypes.c_ulong()
    libc.pthread_key_create(ctypes.byref(key), libc["_exit"])
    libc.pthread_setspecific(key, ctypes.c_void_p(status))
    libc.signal(signal_number, libc.pthread_exit)


supervisor = Supervisor()
