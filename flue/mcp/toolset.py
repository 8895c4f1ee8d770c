"""An agent's MCP servers as a toolset: started together, named for the model, and stopped with the run."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flue._util.concurrency import uninterrupted
from flue._util.redaction import mask
from flue._util.text import cap, digest
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.render import AgentSpec
from flue.authoring.tools import Tool
from flue.errors import FlueError
from flue.mcp.failures import LoginRequired
from flue.mcp.secrets import register_secrets
from flue.mcp.server import Server, open_server
from flue.mcp.state import remember_url
from flue.toolset import Toolset, ToolsetContext

if TYPE_CHECKING:
    from flue.mcp.tools import ServerTools

_NAME_LENGTH = 64
_INSTRUCTIONS_BYTES = 10_000


class McpToolset(Toolset):
    def __init__(self, sources: Sequence["ServerTools"]) -> None:
        self._sources = sources
        self._tools: list[Tool] = []
        self._listings: list[object] = []
        """What the servers offered when `_tools` was made."""

    def tools(self, spec: AgentSpec) -> list[Tool]:
        sessions = [source.server.session for source in self._sources]
        listings: list[object] = [(session.tools, session.has_resources) for session in sessions]
        if listings != self._listings:
            self._listings = listings
            offered = [(source.server.connection.name, tool) for source in self._sources for tool in source.tools()]
            self._tools = _with_unique_names(offered)
        return self._tools

    def instructions(self, spec: AgentSpec) -> list[str]:
        servers = [source.server for source in self._sources]
        return [
            f"The MCP server {server.connection.name!r} says this about using its tools:\n"
            + cap(mask(server.session.instructions), _INSTRUCTIONS_BYTES)
            for server in servers
            if server.session.instructions
        ]


@asynccontextmanager
async def open_mcp_toolset(connections: Sequence[McpConnection], context: ToolsetContext) -> AsyncIterator[Toolset]:
    """Start every server. One that cannot be reached raises `mcp_unavailable`, unless the run can do without it."""
    own_servers: list[Server] = []
    starts: list[asyncio.Task[ServerTools | None]] = []

    async def stop_all() -> None:
        for start in starts:
            start.cancel()
        await asyncio.gather(*starts, *(server.stop() for server in own_servers), return_exceptions=True)

    async with AsyncExitStack() as stack:
        servers = []
        for connection in connections:
            register_secrets(connection)
            if connection.shared:
                key = ("mcp", digest([connection, os.path.abspath(connection.cwd or ".")]))
                server = await context.shared.get(key, partial(open_server, connection))
            else:
                server = Server(connection)
                own_servers.append(server)
            server.listeners.append(context.notify)
            stack.callback(server.listeners.remove, context.notify)
            servers.append(server)
        stack.push_async_callback(lambda: uninterrupted(stop_all()))
        starts += [asyncio.create_task(_start(server, context)) for server in servers]
        sources = await asyncio.gather(*starts)
        yield McpToolset([source for source in sources if source])


async def _start(server: Server, context: ToolsetContext) -> "ServerTools | None":
    """The server's tools, or None if it failed and the run goes on without it."""
    connection = server.connection
    try:
        await server.connect()
        from flue.mcp.tools import ServerTools

        source = ServerTools(server, context)
        source.check_chosen_tools()
    except FlueError as error:
        needs_login = isinstance(error, LoginRequired)
        if needs_login:
            remember_url(context.project.root, connection)
        if connection.optional or (needs_login and connection.from_mcp_file):
            kind = "optional MCP server" if connection.optional else "MCP server"
            context.notify(f"going on without the {kind} {connection.name!r}: {error}")
            return None
        message = f"MCP server {connection.name!r} is unavailable: {error}"
        raise FlueError("mcp_unavailable", message, {"server": connection.name}) from None
    if not source.tools():
        context.notify(f"MCP server {connection.name!r} offers no tools")
    return source


def _with_unique_names(offered: Sequence[tuple[str, Tool]]) -> list[Tool]:
    """Name each (server, tool) `mcp__server__tool`, in a form that every provider accepts.

    Illegal characters become `_`. A name that is then too long, or the same as another, ends in a digest.
    """
    full_names = [f"mcp__{server}__{tool.spec.name}" for server, tool in offered]
    reserved = set(full_names)
    named: dict[str, Tool] = {}
    for (server, tool), full_name in zip(offered, full_names, strict=True):
        name = re.sub(r"[^A-Za-z0-9_-]", "_", full_name)
        taken = name in named or (name != full_name and name in reserved)
        if taken or len(name) > _NAME_LENGTH:
            name = f"{name[: _NAME_LENGTH - 9]}_{digest([server, tool.spec.name])[:8]}"
        named[name] = replace(tool, spec=replace(tool.spec, name=name))
    return list(named.values())
