"""An HTTP/1.1 client for model endpoints: non-blocking sockets, the llhttp parser, and a pool of connections.

The full-featured clients take longer to import than a whole run may take, as docs/speed.md explains. The pool
holds plain sockets, not asyncio transports, so that a connection outlives the event loop of one `flue.run`.
"""

import asyncio
import atexit
import logging
import os
import socket
import ssl
import threading
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import httptools

from flue._util.concurrency import in_thread
from flue._util.redaction import log
from flue.models.endpoint import clean_headers
from flue.models.failures import ProviderError
from flue.models.http.routes import Route, route_to

T = TypeVar("T")

_READ_SIZE = 2**16
_MAX_HEADER_BYTES = 2**20
_MAX_UNREAD_BYTES = 2**23
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_HUNG_UP = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
_LAST_BYTES_SECONDS = 0.05
_IDLE_SECONDS = 30  # routers drop idle connections without telling either end
_WARM_UP_EXIT_SECONDS = 0.2

_idle: defaultdict[Route, deque[tuple[socket.socket, float]]] = defaultdict(deque)
_warm_ups: dict[Route, threading.Thread] = {}
os.register_at_fork(after_in_child=_idle.clear)


class Response:
    """One request and its response, on a socket that the event loop watches until `close`."""

    def __init__(self, route: Route, connection: socket.socket, message: bytes, deadline: float) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.deadline = deadline
        """When waiting ends in `TimeoutError`, by `time.monotonic`. What has arrived is read even later than that."""
        self.ended = False
        self.error: Exception | None = None
        self._route = route
        self._socket = connection
        self._unsent = memoryview(message)
        self._waits_to_send = False
        self._unread = bytearray()
        self._header_bytes = 0
        self._keep_alive = False
        self._parser: httptools.HttpResponseParser | None = _lenient_parser(self)
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = 0.0
        self._loop.add_reader(connection.fileno(), self._receive)
        self._send()

    async def read(self) -> bytes:
        """All that has arrived since the last call; empty at the end."""
        await self.wait_until(self._unread.__len__)
        if not self._unread and self.error:
            raise self._route.explain(self.error)
        data = bytes(self._unread)
        self._unread.clear()
        if len(data) > _MAX_UNREAD_BYTES and not self.ended:
            self._loop.add_reader(self._socket.fileno(), self._receive)
        return data

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while len(body) < limit and (data := await self.read()):
            body += data
        return bytes(body)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition holds or the response has ended."""
        while not (condition() or self.ended):
            if time.monotonic() >= self.deadline:
                # A tool may have blocked the event loop while the data arrived.
                if not self._receive():
                    raise TimeoutError
                continue
            self._set_timer()
            self._waiter = self._loop.create_future()
            await self._waiter

    def close(self) -> None:
        """Return the connection to the pool if the exchange is complete, and close it if not."""
        self._end(None)
        self._parser = None  # it refers back to this object, which would keep both until a garbage collection
        if self._timer:
            self._timer.cancel()
        if self._keep_alive and not self._unsent and not self.error:
            _idle[self._route].append((self._socket, time.monotonic()))
        else:
            self._socket.close()

    # The parser calls the next four methods by their names.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:  # a 1xx precedes the real response
            self.status = self.status or status

    def on_body(self, data: bytes) -> None:
        self._unread += data

    def on_message_complete(self) -> None:
        if self._parser and self.status:
            self._keep_alive = self._parser.should_keep_alive()
            self._end(None)

    def _send(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except _WOULD_BLOCK:
            self._loop.add_writer(self._socket.fileno(), self._send)
            self._waits_to_send = True
            return
        except _HUNG_UP:
            pass  # a server may answer, as with 413, before it has read the request
        except OSError as error:
            self._end(error)
        self._stop_sending()

    def _stop_sending(self) -> None:
        if self._waits_to_send:  # asyncio is slow to find that there is no writer to remove
            self._waits_to_send = False
            self._loop.remove_writer(self._socket.fileno())

    def _receive(self) -> bool:
        """Read from the socket once. Returns whether there was anything to read."""
        try:
            self._parse(self._socket.recv(_READ_SIZE))
        except _WOULD_BLOCK:
            return False
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._end(error)
        if len(self._unread) > _MAX_UNREAD_BYTES:  # a server that outruns the reader would fill the memory
            self._loop.remove_reader(self._socket.fileno())
        self._wake()
        return True

    def _parse(self, data: bytes) -> None:
        if not self.status:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                raise OSError("the response's headers do not end")
        if data and self._parser:
            self._parser.feed_data(data)
        elif not self.status or "transfer-encoding" in self.headers:
            raise ConnectionResetError("the server hung up before the end of its response")
        else:
            self._end(None)

    def _end(self, error: Exception | None) -> None:
        if not self.ended:
            self.ended = True
            self.error = error
            self._loop.remove_reader(self._socket.fileno())
            self._stop_sending()
            self._wake()

    def _set_timer(self) -> None:
        """The deadline moves with every event of a stream, so the timer is replaced only when it would be late."""
        if self._timer and self._timer_deadline <= self.deadline:
            return
        if self._timer:
            self._timer.cancel()
        self._timer_deadline = self.deadline
        self._timer = self._loop.call_later(self.deadline - time.monotonic(), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


@asynccontextmanager
async def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, *, seconds: float
) -> AsyncIterator[Response]:
    """Raises `ProviderError` for network failures, and `TimeoutError` after `seconds` unless the deadline is moved."""
    started = time.monotonic()
    route, target, route_headers = route_to(url)
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s %s %s", method, url, (body or b"").decode(errors="replace"))
    response = await _exchange(route, _encode(method, target, {**route_headers, **headers}, body), started + seconds)
    try:
        log.debug("HTTP %d after %.0f ms", response.status, (time.monotonic() - started) * 1000)
        yield response
        # The connection can be used again only if the end of the body follows at once.
        response.deadline = time.monotonic() + _LAST_BYTES_SECONDS
        with suppress(TimeoutError, ProviderError):
            while time.monotonic() < response.deadline and await response.read():
                pass
    finally:
        response.close()


def warm_up(url: str) -> None:
    """Open the first TLS connection to a server in the background. A failure is left for the request to report."""
    try:
        route, _, _ = route_to(url)
    except ProviderError:
        return
    if not route.secure or route in _idle or route in _warm_ups:
        return
    pool = _idle[route]

    def connect() -> None:
        with suppress(ProviderError):
            pool.append((route.connect(), time.monotonic()))

    _warm_ups[route] = thread = threading.Thread(target=connect, name="flue-warm-up", daemon=True)
    thread.start()
    atexit.register(thread.join, _WARM_UP_EXIT_SECONDS)  # OpenSSL may crash if it is unloaded while a thread uses it


async def _exchange(route: Route, message: bytes, deadline: float) -> Response:
    """Send the message, and wait for the response's headers."""
    if (warming := _warm_ups.pop(route, None)) and warming.is_alive():
        await _in_thread_until(deadline, warming.join)
    reused = _idle_connection(route)
    while True:
        connection = reused or await _in_thread_until(deadline, route.connect)
        response = Response(route, connection, message, deadline)
        await _wait_for_headers(response)
        if response.status or not response.error:
            return response
        response.close()
        # Some servers, such as llama.cpp, hang up unannounced just as a connection is used again.
        if not (reused and isinstance(response.error, _HUNG_UP)):
            raise route.explain(response.error)
        reused = None


async def _in_thread_until(deadline: float, function: Callable[[], T]) -> T:
    async with asyncio.timeout(deadline - time.monotonic()):
        return await in_thread(function)


async def _wait_for_headers(response: Response) -> None:
    try:
        await response.wait_until(lambda: response.status)
    except BaseException:
        response.close()
        raise


def _idle_connection(route: Route) -> socket.socket | None:
    pool = _idle[route]
    with suppress(IndexError):
        while True:
            # The newest is the likeliest to work, but the expired ones that a burst has left must be closed too.
            oldest_expired = time.monotonic() - pool[0][1] >= _IDLE_SECONDS
            connection, idle_since = pool.popleft() if oldest_expired else pool.pop()
            if time.monotonic() - idle_since < _IDLE_SECONDS and _is_open(connection):
                return connection
            connection.close()
    return None


def _is_open(connection: socket.socket) -> bool:
    """An open idle connection has nothing to read."""
    try:
        connection.recv(1)
    except OSError as error:
        return isinstance(error, _WOULD_BLOCK)
    return False


def _encode(method: str, target: str, headers: dict[str, str], body: bytes | None) -> bytes:
    headers = {"accept-encoding": "identity"} | clean_headers(headers, "a model request")
    if body is not None or method == "POST":
        headers["content-length"] = str(len(body or b""))
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def _lenient_parser(response: Response) -> httptools.HttpResponseParser:
    """Small servers and gateways bend the rules. The strict checks guard servers against clients, not the reverse."""
    parser = httptools.HttpResponseParser(response)
    parser.set_dangerous_leniencies(
        lenient_headers=True,
        lenient_chunked_length=True,
        lenient_transfer_encoding=True,
        lenient_optional_cr_before_lf=True,
        lenient_spaces_after_chunk_size=True,
    )
    return parser
