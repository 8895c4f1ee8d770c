"""HTTP for model endpoints: the standard library's client on a worker thread, with connections kept for reuse.

It was chosen by measurement; docs/speed.md has the comparison.
"""

import asyncio
import logging
import os
import select
import socket
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from http.client import HTTPConnection

from flue._util.concurrency import call_on, in_thread
from flue._util.redaction import log
from flue.models.http.routes import Route, route_to

_READ_SIZE = 2**16
_BACKLOG_BYTES = 2**23
_HUNG_UP = (ConnectionError, ssl.SSLEOFError)
_LAST_BYTES_SECONDS = 0.05
_IDLE_SECONDS = 30  # routers drop idle connections without a word
_idle: defaultdict[Route, deque[tuple[HTTPConnection, float]]] = defaultdict(deque)
os.register_at_fork(after_in_child=_idle.clear)


class Response:
    """One exchange. A worker thread fills it; the event loop reads it."""

    def __init__(self, route: Route, deadline: float) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.deadline = deadline
        """When waiting ends in `TimeoutError`, by `time.monotonic`. What has arrived is read even later than that."""
        self._route, self._loop = route, asyncio.get_running_loop()
        self._inbox: deque[bytes] = deque()
        self._received = self._taken = 0
        self._ready = asyncio.Event()
        self._signalled = self._ended = self._abandoned = False
        self._error: Exception | None = None
        self._socket: socket.socket | None = None

    async def read(self) -> bytes:
        """All that has arrived since the last call; empty at the end."""
        await self._until(lambda: self._inbox)
        data = b"".join([self._inbox.popleft() for _ in range(len(self._inbox))])
        self._taken += len(data)
        return data

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) < limit and (data := await self.read()):
            body += data
        return bytes(body)

    async def _until(self, arrived: Callable[[], object]) -> None:
        while True:
            self._signalled = False
            self._ready.clear()
            ended = self._ended  # read first: the worker may add its last bytes and end at any moment
            if arrived() or (ended and not self._error):
                return
            if ended and self._error:
                raise self._route.explain(self._error)
            if (left := self.deadline - time.monotonic()) <= 0:
                raise TimeoutError
            alarm = self._loop.call_later(left, self._ready.set)
            try:
                await self._ready.wait()
            finally:
                alarm.cancel()

    def _signal(self) -> None:
        if not self._signalled:
            self._signalled = True
            call_on(self._loop, self._ready.set)

    def _abandon(self) -> None:
        self._abandoned = True
        if held := self._socket:
            with suppress(OSError):
                socket.socket.shutdown(held, socket.SHUT_RDWR)  # wakes the worker, below any TLS layer

    def _work(self, send: Callable[[HTTPConnection], None]) -> None:
        try:
            if kept := _idle_connection(self._route):
                try:
                    return self._exchange(kept, send)
                except _HUNG_UP:
                    # Some servers, such as llama.cpp, hang up unannounced just as we take a connection up again.
                    if self.status or self._abandoned:
                        raise
            self._exchange(self._route.connect(), send)
        except Exception as error:
            self._error = error
        finally:
            self._ended = True
            self._signal()

    def _exchange(self, connection: HTTPConnection, send: Callable[[HTTPConnection], None]) -> None:
        with ExitStack() as afterwards:
            afterwards.callback(connection.close)
            self._socket = connection.sock
            if self._abandoned:
                return
            with suppress(*_HUNG_UP):  # a server may answer, as with 413, before it has read the request
                send(connection)
            with connection.getresponse() as answer:
                self.headers = {name.lower(): value for name, value in answer.getheaders()}
                self.status = answer.status
                if answer.status != 200:  # else the first bytes of the body wake the reader, and save a hop
                    self._signal()
                while data := answer.read1(_READ_SIZE):
                    self._inbox.append(data)
                    self._received += len(data)
                    self._signal()
                    while self._received - self._taken > _BACKLOG_BYTES and not self._abandoned:
                        time.sleep(0.001)  # or a server that outruns the reader would fill the memory
            self._socket = None
            if connection.sock and not self._abandoned:
                afterwards.pop_all()
                _idle[self._route].append((connection, time.monotonic()))


@asynccontextmanager
async def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, *, seconds: float
) -> AsyncIterator[Response]:
    """Raises `ProviderError` for network failures, and `TimeoutError` after `seconds` unless the deadline is moved."""
    started = time.monotonic()
    route, target, logins = route_to(url)
    response, headers = Response(route, started + seconds), {**logins, **headers}
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s %s %s", method, url, (body or b"").decode(errors="replace"))
    worker = in_thread(lambda: response._work(lambda connection: connection.request(method, target, body, headers)))
    try:
        await response._until(lambda: response.status)
        log.debug("HTTP %d after %.0f ms", response.status, (time.monotonic() - started) * 1000)
        yield response
        if not response._ended:  # the body's last bytes, if they come at once, keep the connection usable
            await asyncio.wait([worker], timeout=_LAST_BYTES_SECONDS)
    finally:
        response._abandon()


def _idle_connection(route: Route) -> HTTPConnection | None:
    kept = _idle[route]
    with suppress(IndexError):
        while True:
            # The newest is the likeliest to work, but it would hide the old ones that a burst has left.
            connection, since = kept.popleft() if time.monotonic() - kept[0][1] >= _IDLE_SECONDS else kept.pop()
            hung_up = select.poll()
            hung_up.register(connection.sock, select.POLLIN)
            if time.monotonic() - since < _IDLE_SECONDS and not hung_up.poll(0):
                return connection
            connection.close()
    return None
