"""One MCP server, from its start to its end."""

import asyncio
import gc
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flue._util import processes, stdio
from flue._util.concurrency import uninterrupted
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError, innermost
from flue.inputs import seconds_from
from flue.mcp.failures import describe, unavailable

if TYPE_CHECKING:
    from flue.mcp.session import Session, Transport

_TIMEOUT_VARIABLE = "FLUE_MCP_TIMEOUT"
_START_SECONDS = 60.0
_CALL_SECONDS = 300.0
_STOP_SECONDS = 1.0
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY")


class Server:
    """Opens sessions with a server. A task holds each one, because the SDK must enter and exit in the same task."""

    session: "Session"
    """The latest session. It is there once `connect` has succeeded."""

    def __init__(self, connection: McpConnection) -> None:
        self.connection = connection
        self.listeners: list[Callable[[str], object]] = []
        """The `notify` of each run that is using the server."""
        self._start_seconds = seconds_from(_TIMEOUT_VARIABLE, _START_SECONDS)
        self._call_seconds = connection.timeout or seconds_from(_TIMEOUT_VARIABLE, _CALL_SECONDS)
        self._opening: asyncio.Future[Session | FlueError] | None = None
        self._holders: set[asyncio.Task[None]] = set()
        self._sessions: set[Session] = set()

    async def connect(self) -> "Session":
        """The open session, or else a new one. Callers that come at the same time share one attempt."""
        if self._opening is None or self._opening.done():
            for session in self._sessions:
                if session.usable:
                    return session
                session.retire()
            self._opening = asyncio.get_running_loop().create_future()
            holder = asyncio.create_task(self._hold(self._opening))
            self._holders.add(holder)
            holder.add_done_callback(self._holders.discard)
        outcome = await asyncio.shield(self._opening)
        if isinstance(outcome, FlueError):
            raise outcome
        return outcome

    async def stop(self) -> None:
        for session in self._sessions:
            session.ended.set()
        if self._opening and not self._opening.done():
            self._cancel_holders()
        while self._holders:
            await asyncio.wait(self._holders, timeout=_STOP_SECONDS)
            self._cancel_holders()

    def _cancel_holders(self) -> None:
        for holder in self._holders:
            holder.cancel()

    async def _hold(self, opening: "asyncio.Future[Session | FlueError]") -> None:
        """Open a session, hand it or the failure to `opening`, and keep it open until it ends."""
        deadline = asyncio.timeout(self._start_seconds)
        try:
            async with deadline, AsyncExitStack() as stack:
                try:
                    self.session = await self._open(stack)
                except FlueError as error:
                    opening.set_result(error)  # now, because stopping the server takes a while
                    return
                session = self.session
                deadline.reschedule(None)
                self._sessions.add(session)
                stack.callback(self._sessions.discard, session)
                opening.set_result(session)
                await session.ended.wait()
        except Exception as error:
            too_slow = f"it was not ready after {self._start_seconds:g} s; {_TIMEOUT_VARIABLE} allows more seconds"
            if not opening.done():
                opening.set_result(unavailable(too_slow if deadline.expired() else describe(error)))
        finally:
            if not opening.done():
                opening.set_result(unavailable("it was stopped before it was ready"))

    async def _open(self, stack: AsyncExitStack) -> "Session":
        peer = await self._spawn(stack) if self.connection.command else None
        await asyncio.sleep(0)  # let the other servers start too before the import blocks the event loop
        transport: Transport
        with _garbage_collection_paused():
            from flue.mcp.session import Session

            if peer:
                from flue.mcp.stdio_transport import StdioTransport

                transport = StdioTransport(peer)
            else:
                from flue.mcp.http_transport import HttpTransport

                transport = HttpTransport(self.connection)
        session = Session(self.connection, transport, self._call_seconds)
        try:
            await stack.enter_async_context(session.open())
        except Exception as error:
            raise transport.explain(innermost(error)) from None
        return session

    async def _spawn(self, stack: AsyncExitStack) -> stdio.Peer:
        command = self.connection.command
        cwd = Path(self.connection.cwd or ".")
        proxies = {name: value for name, value in os.environ.items() if name.upper() in _PROXY_VARIABLES}
        env = processes.child_environment(proxies | self.connection.env)
        try:
            return await stack.enter_async_context(stdio.spawn(command, env=env, cwd=cwd, on_noise=self._show_noise))
        except OSError as error:
            advice = "Install it, or correct the command" if cwd.is_dir() else "Correct the server's cwd"
            raise unavailable(f"{error.filename or command[0]}: {error.strerror}. {advice}") from None

    def _show_noise(self, line: str) -> None:
        if self.listeners:
            self.listeners[0](f"MCP server {self.connection.name!r} printed: {line}")


@asynccontextmanager
async def open_server(connection: McpConnection) -> AsyncIterator[Server]:
    """A server that starts at its first `connect`, and is stopped on exit."""
    server = Server(connection)
    try:
        yield server
    finally:
        await uninterrupted(server.stop())


@contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    """The SDK's import builds hundreds of classes that all stay, so looking for garbage meanwhile is wasted time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(1)  # one pass moves them to the oldest generation; left to itself, the collector takes two
            gc.enable()
