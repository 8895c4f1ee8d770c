"""All that an agent works with: its own tools, and those that its other hooks bring."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from flue._util.redaction import mask
from flue._util.shared import SharedContexts
from flue.authoring.render import AgentSpec, Subagent
from flue.authoring.tools import Tool
from flue.errors import FlueError
from flue.events import Logged
from flue.runtime.run import Strand
from flue.toolset import Toolset, ToolsetContext


class Equipment:
    def __init__(self) -> None:
        self.workspace: Any = None
        self.toolsets: list[Toolset] = []

    @property
    def sandbox(self) -> Any:
        return self.workspace and self.workspace.sandbox

    def tools(self, spec: AgentSpec) -> dict[str, Tool]:
        if spec.skills and not self.workspace:
            from flue.workspace.toolset import WorkspaceToolset

            self.workspace = WorkspaceToolset()
            self.toolsets.insert(0, self.workspace)
        brought = [tool for toolset in self.toolsets for tool in toolset.tools(spec)]
        if subagents := self.subagents(spec):
            from flue.runtime.subagents import task_tool

            brought.append(task_tool(subagents))
        tools = dict(spec.tools)
        for tool in brought:
            if tools.setdefault(tool.spec.name, tool) is not tool:
                message = f"duplicate tool name {tool.spec.name!r}: a hook brings it; rename yours"
                raise FlueError("agent_error", message)
        return tools

    def instructions(self, spec: AgentSpec) -> str:
        added = [part for toolset in self.toolsets for part in toolset.instructions(spec)]
        return "\n\n".join([*spec.instructions, *added])

    def subagents(self, spec: AgentSpec) -> dict[str, Subagent]:
        return {
            name: one for toolset in self.toolsets for name, one in toolset.subagents(spec).items()
        } | spec.subagents


def context_of(strand: Strand) -> ToolsetContext:
    setup, location = strand.run.setup, strand.run.journal.store.location
    return ToolsetContext(
        project=setup.project,
        notify=lambda text: strand.emit(Logged(mask(text))),
        shared=SharedContexts(),
        store_file=Path(location) if "://" not in location and location != ":memory:" else None,
        protected=setup.protected,
        hidden=setup.hidden,
    )


@asynccontextmanager
async def equip(strand: Strand, first: AgentSpec) -> AsyncIterator[Equipment]:
    """Open what the first render asks for, for the length of the strand."""
    equipment, context = Equipment(), context_of(strand)
    parent = strand.above.equipment.workspace if strand.above else None
    async with AsyncExitStack() as stack:
        stack.push_async_callback(context.shared.close)
        if first.sandbox or parent:
            from flue.workspace.toolset import open_workspace_toolset

            equipment.workspace = await stack.enter_async_context(open_workspace_toolset(first, context, parent))
            equipment.toolsets.append(equipment.workspace)
        equipment.tools(first)  # a fault of the agent's own is found before any server is started
        if first.mcp:
            from flue.mcp.toolset import open_mcp_toolset

            equipment.toolsets.append(await stack.enter_async_context(open_mcp_toolset([*first.mcp.values()], context)))
            equipment.tools(first)
        yield equipment
