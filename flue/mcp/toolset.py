"""An agent's MCP servers as a toolset."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from flue.authoring.mcp_connection import McpConnection
from flue.authoring.render import AgentSpec
from flue.authoring.tools import Tool
from flue.mcp import connect_all
from flue.toolset import Toolset, ToolsetContext


class McpToolset(Toolset):
    def __init__(self, tools: list[Tool]) -> None:
        self._tools = tools

    def tools(self, spec: AgentSpec) -> list[Tool]:
        return self._tools


@asynccontextmanager
async def open_mcp_toolset(connections: Sequence[McpConnection], context: ToolsetContext) -> AsyncIterator[Toolset]:
    async with connect_all(connections, context.notify) as tools:
        yield McpToolset(tools)
