"""MCP servers as tools: started together, named for the model, and ended with the run."""

import asyncio
import math
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from flue import masking, processes
from flue.authoring.render import McpConnection
from flue.authoring.tools import Tool
from flue.bridges import stdio
from flue.concurrency import uninterrupted
from flue.errors import FlueError, summary
from flue.text import digest

_START_SECONDS = 60.0
_STOP_SECONDS = 1.0
_NAME_LENGTH = 64


@asynccontextmanager
async def connect_all(
    connections: Sequence[McpConnection], cwd: Path, notify: Callable[[str], object]
) -> AsyncIterator[list[Tool]]:
    """The tools of every server. One that cannot be reached is `mcp_unavailable`, unless it is optional."""
    patience = _start_seconds()
    servers = [_Server(connection, cwd, notify, patience) for connection in connections]
    try:
        for starting in asyncio.as_completed([server.ready for server in servers]):
            if failure := await starting:
                raise failure
        yield _named([(server.connection.name, tool) for server in servers for tool in server.ready_tools])
    finally:
        await uninterrupted(asyncio.gather(*(server.stop() for server in servers)))


class _Server:
    """A task of its own holds the connection, because the SDK must open and close it in the same one."""

    def __init__(self, connection: McpConnection, cwd: Path, notify: Callable[[str], object], patience: float) -> None:
        _register_secrets(connection)
        self.connection, self._cwd, self._notify, self._patience = connection, cwd, notify, patience
        self.ready: asyncio.Future[FlueError | None] = asyncio.get_running_loop().create_future()
        self.ready_tools: list[Tool] = []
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
                    self.ready_tools = await self._open(stack)
                except Exception as error:
                    self._fail(error)  # now, while an exit status is still the server's own doing
                    return
                deadline.reschedule(None)
                self.ready.set_result(None)
                if not self.ready_tools:
                    self._notify(f"MCP server {name!r} offers no tools")
                await self._done.wait()
        except Exception as error:
            slow = f"it was not ready after {self._patience:g} s; FLUE_MCP_TIMEOUT allows more seconds"
            self._fail(FlueError("mcp_unavailable", slow) if deadline.expired() else error)
        finally:
            self.ready.cancel()

    async def _open(self, stack: AsyncExitStack) -> list[Tool]:
        connection = self.connection
        if connection.command:
            self._peer = await self._spawn(stack)
        await asyncio.sleep(0)  # every server starts up while the SDK is imported
        from flue.bridges.mcp.tools import tools_of
        from flue.bridges.mcp.transports import over_http, over_stdio

        client = await stack.enter_async_context(over_stdio(self._peer) if self._peer else over_http(connection))
        return await tools_of(client, connection, self._explain)

    async def _spawn(self, stack: AsyncExitStack) -> stdio.Peer:
        connection = self.connection

        def on_noise(line: str) -> None:
            self._notify(f"MCP server {connection.name!r} printed: {line}")

        env, cwd = processes.child_environment(connection.env), self._cwd
        try:
            return await stack.enter_async_context(stdio.spawn(connection.command, env=env, cwd=cwd, on_noise=on_noise))
        except OSError as error:
            problem = f"{error.filename or connection.command[0]}: {error.strerror}. Install it, or correct the command"
            raise FlueError("mcp_unavailable", problem) from None

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        problem = str(error) if type(error).__module__.startswith("mcp.") else summary(error)
        return self._peer.explain(problem) if self._peer else problem

    def _fail(self, error: Exception) -> None:
        if self.ready.done():
            return
        name, problem = self.connection.name, self._explain(error)
        if self.connection.optional:
            self._notify(masking.Masker()(f"going on without the optional MCP server {name!r}: {problem}"))
            self.ready.set_result(None)
        else:
            message = f"MCP server {name!r} is unavailable: {problem}"
            self.ready.set_result(FlueError("mcp_unavailable", message, {"server": name}))


def _named(tools: Sequence[tuple[str, Tool]]) -> list[Tool]:
    """A name that every provider accepts stays as it is. Others are mended, and told apart by a digest."""
    wanted = [f"mcp__{server}__{tool.spec.name}" for server, tool in tools]
    mended = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in wanted]
    reserved, named = set(wanted), dict[str, Tool]()
    for (server, tool), original, name in zip(tools, wanted, mended, strict=True):
        if len(name) > _NAME_LENGTH or name in named or (name != original and name in reserved):
            name = f"{name[: _NAME_LENGTH - 9]}_{digest([server, tool.spec.name])[:8]}"
        named[name] = replace(tool, spec=replace(tool.spec, name=name))
    return list(named.values())


def _register_secrets(connection: McpConnection) -> None:
    logins = [value for name, value in connection.headers.items() if re.search("auth|cookie", name, re.IGNORECASE)]
    query = re.findall(r"[?&]([^=&]+)=([^&#]+)", connection.url or "")
    given = [*connection.env.items(), *connection.headers.items(), *query, ("URL", connection.url or "")]
    for secret in (*masking.Masker(given).secrets, *logins):
        masking.register(re.sub(r"(?i)^(bearer|basic|token) +", "", secret.strip()))


def _start_seconds() -> float:
    text = os.environ.get("FLUE_MCP_TIMEOUT", "").strip()
    try:
        if 0 < (seconds := float(text or _START_SECONDS)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise FlueError("config_invalid", f"FLUE_MCP_TIMEOUT is {text!r}; set it to a number of seconds above 0")
