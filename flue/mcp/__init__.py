"""MCP servers as tools: started together, named for the model, and ended with the run."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from msgspec.structs import replace

from flue._util.concurrency import uninterrupted
from flue._util.text import digest
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.tools import Tool
from flue.inputs import seconds_from
from flue.mcp.server import PATIENCE_VARIABLE, Server

_PATIENCE = 60.0
_NAME_LENGTH = 64


@asynccontextmanager
async def connect_all(
    connections: Sequence[McpConnection], notify: Callable[[str], object]
) -> AsyncIterator[list[Tool]]:
    """The tools of every server. One that cannot be reached is `mcp_unavailable`, unless it is optional."""
    patience = seconds_from(PATIENCE_VARIABLE, _PATIENCE)
    servers = [Server(connection, notify, patience) for connection in connections]
    try:
        for starting in asyncio.as_completed([server.ready for server in servers]):
            if failure := await starting:
                raise failure
        yield _named([(server.connection.name, tool) for server in servers for tool in server.tools])
    finally:
        await uninterrupted(asyncio.gather(*(server.stop() for server in servers)))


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
