"""All that an agent works with: its own tools, and those that its other hooks bring."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from flue.authoring.render import Render
from flue.authoring.tools import Tool
from flue.errors import FlueError
from flue.runtime.run import Strand


class Equipment:
    sandbox: Any = None

    def tools(self, render: Render) -> dict[str, Tool]:
        brought = []
        if render.subagents:
            from flue.runtime.subagents import task_tool

            brought.append(task_tool(render.subagents))
        tools = dict(render.tools)
        for tool in brought:
            if tools.setdefault(tool.spec.name, tool) is not tool:
                raise FlueError(
                    "agent_error", f"duplicate tool name {tool.spec.name!r}: a hook brings it; rename yours"
                )
        return tools

    def instructions(self, render: Render) -> str:
        return "\n\n".join(render.instructions)


@asynccontextmanager
async def equip(strand: Strand, first: Render) -> AsyncIterator[Equipment]:
    """Open what the first render asks for, for the length of the strand."""
    equipment = Equipment()
    equipment.tools(first)
    yield equipment
