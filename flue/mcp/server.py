"""One MCP server, from its start to its end."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from flue._util import processes, stdio
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.tools import Tool
from flue.errors import FlueError
from flue.mcp.failures import describe
from flue.mcp.secrets import register_secrets

PATIENCE_VARIABLE = "FLUE_MCP_TIMEOUT"

_STOP_SECONDS = 1.0


class Server:
    """A task of its own holds the connection, because the SDK must open and close it in the same one."""

    def __init__(self, connection: McpConnection, notify: Callable[[str], object], patience: float) -> None:
        register_secrets(connection)
        self.connection, self._notify, self._patience = connection, notify, patience
        self.ready: asyncio.Future[FlueError | None] = asyncio.get_running_loop().create_future()
        """Gives what must end the run, or None."""
        self.tools: list[Tool] = []
        self._peer: stdio.Peer | None = None
        self._done = asyncio.Event()
        self._task = asyncio.create_task(self._serve())

    async def stop(self) -> None:
        self._done.set()
        if self.ready.cancel():
            self._task.cancel()
        while not (await asyncio.wait([self._task], timeout=_STOP_SECONDS))[0]:
            self._task.cancel()

    async def _serve(self) -> None:
        name, deadline = self.connection.name, asyncio.timeout(self._patience)
        try:
            async with deadline, AsyncExitStack() as stack:
                try:
                    self.tools = await self._open(stack)
                except Exception as error:
                    self._fail(error)  # now, while an exit status is still the server's own doing
                    return
                deadline.reschedule(None)
                self.ready.set_result(None)
                if not self.tools:
                    self._notify(f"MCP server {name!r} offers no tools")
                await self._done.wait()
        except Exception as error:
            slow = f"it was not ready after {self._patience:g} s; {PATIENCE_VARIABLE} allows more seconds"
            self._fail(FlueError("mcp_unavailable", slow) if deadline.expired() else error)
        finally:
            self.ready.cancel()

    async def _open(self, stack: AsyncExitStack) -> list[Tool]:
        connection = self.connection
        if connection.command:
            self._peer = await self._spawn(stack)
        await asyncio.sleep(0)  # every server starts up while the SDK is imported
        from flue.mcp.tools import tools_of
        from flue.mcp.transports import over_http, over_stdio

        client = await stack.enter_async_context(over_stdio(self._peer) if self._peer else over_http(connection))
        return await tools_of(client, connection, self._explain)

    async def _spawn(self, stack: AsyncExitStack) -> stdio.Peer:
        connection = self.connection

        def on_noise(line: str) -> None:
            self._notify(f"MCP server {connection.name!r} printed: {line}")

        env, cwd = processes.child_environment(connection.env), Path(connection.cwd or ".")
        try:
            return await stack.enter_async_context(stdio.spawn(connection.command, env=env, cwd=cwd, on_noise=on_noise))
        except OSError as error:
            advice = "Install it, or correct the command" if cwd.is_dir() else "Correct the server's cwd"
            problem = f"{error.filename or connection.command[0]}: {error.strerror}. {advice}"
            raise FlueError("mcp_unavailable", problem) from None

    def _explain(self, error: BaseException) -> str:
        return self._peer.explain(describe(error)) if self._peer else describe(error)

    def _fail(self, error: Exception) -> None:
        if self.ready.done():
            return
        name, problem = self.connection.name, self._explain(error)
        if self.connection.optional:
            self._notify(f"going on without the optional MCP server {name!r}: {problem}")
            self.ready.set_result(None)
        else:
            message = f"MCP server {name!r} is unavailable: {problem}"
            self.ready.set_result(FlueError("mcp_unavailable", message, {"server": name}))
