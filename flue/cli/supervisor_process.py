"""The supervisor's own process. `supervisor.py` starts it, and explains why.

It runs as a script that imports only a few standard modules, so that it starts quickly.
"""

import marshal
import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

EXIT_SIGNAL = signal.SIGVTALRM
"""Makes flue exit with 130, even while it is frozen."""
DEADLINE_BYTES = 32

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_STOP_SECONDS = 2.5  # unless it is frozen, flue has answered a signal by then
_LAST_SECONDS = 3.0  # for each of the last two steps: the write, and the exit
_LONGEST_SLEEP = 3600.0


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # whoever shares the pipe made it non-blocking
            select.select([], [descriptor], [])


class _Supervisor:
    def __init__(
        self, psutil_folder: str, flue_pid: int, requests: int, replies: int, signals: int, deadlines: int
    ) -> None:
        self._psutil_folder = psutil_folder
        self._flue_pid = flue_pid
        self._requests = requests
        self._replies = replies
        # These copies have low numbers, which `select` needs.
        self._signals = os.dup(signals)
        self._deadlines = os.dup(deadlines)
        self._fallbacks: dict[int, tuple[bytes, bytes]] = {}
        """For each run that has no envelope yet: what to print after a timeout, and after a signal."""
        self._lock = threading.Lock()
        self._unwritten: SimpleQueue[bytes | None] = SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)

    def run(self) -> None:
        self._writer.start()
        threading.Thread(target=self._read_requests, daemon=True).start()
        with suppress(EOFError, ProcessLookupError):  # flue has ended
            self._take_over(was_signalled=self._wait_for_freeze())

    def _wait_for_freeze(self) -> bool:
        """Says whether flue was told to stop. If not, a timeout has passed."""
        deadline = float("inf")
        was_signalled = False
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_SLEEP)
            ready, _, _ = select.select([self._signals, self._deadlines], [], [], seconds)
            if not ready and time.monotonic() >= deadline:
                return was_signalled
            for descriptor in ready:
                data = os.read(descriptor, DEADLINE_BYTES)
                if not data:
                    raise EOFError
                if was_signalled:
                    continue
                if descriptor == self._deadlines:
                    deadline = float(data)
                elif _STOP_SIGNALS.intersection(data):
                    was_signalled = True
                    deadline = time.monotonic() + _STOP_SECONDS

    def _take_over(self, *, was_signalled: bool) -> None:
        self._lock.acquire()  # for good, so that nothing more from flue is printed, even if it thaws
        texts = [fallback[was_signalled] for fallback in self._fallbacks.values()]
        self._unwritten.put(b"".join(texts))
        self._unwritten.put(None)
        self._kill_children_of_tools()
        self._writer.join(_LAST_SECONDS if was_signalled else None)
        with suppress(OSError):
            cause = "it was told to stop" if was_signalled else "a timeout"
            write_all(2, f"✗ a call has kept Python frozen since {cause}, so flue was ended by force\n".encode())
        if was_signalled:  # after a timeout, flue's own `faulthandler` ends it with 1
            os.kill(self._flue_pid, EXIT_SIGNAL)
        # If flue outlived us, it would print its envelopes again.
        while select.select([self._signals], [], [], _LAST_SECONDS)[0]:
            if not os.read(self._signals, 1):
                return
        os.kill(self._flue_pid, signal.SIGKILL)

    def _kill_children_of_tools(self) -> None:
        """flue's own children have sessions of their own, and watchers that end them in good order once it is gone."""
        sys.path.append(self._psutil_folder)
        with suppress(Exception):  # nothing may keep us from ending flue
            import psutil

            session = os.getsid(self._flue_pid)
            for process in psutil.Process(self._flue_pid).children(recursive=True):
                with suppress(OSError, psutil.Error):
                    if os.getsid(process.pid) == session:
                        process.kill()

    def _read_requests(self) -> None:
        with open(self._requests, "rb") as requests, suppress(EOFError):
            while True:
                fallbacks, settled, output = marshal.load(requests)
                with self._lock:
                    self._fallbacks.update(fallbacks)
                    for number in settled:
                        self._fallbacks.pop(number, None)
                    if output is not None:
                        self._unwritten.put(output)

    def _write(self) -> None:
        """Reply to each write with its errno, or 0."""
        while (output := self._unwritten.get()) is not None:
            errno = 0
            try:
                write_all(1, output)
            except OSError as error:
                errno = error.errno or 0
            with suppress(OSError):
                os.write(self._replies, bytes([errno]))


if __name__ == "__main__":
    for number in _STOP_SIGNALS:  # a service manager sends them to every process of the service
        signal.signal(number, signal.SIG_IGN)
    _Supervisor(sys.argv[-1], *map(int, sys.argv[1:-1])).run()
    os._exit(0)
