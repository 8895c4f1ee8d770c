"""All that an agent is offered: its own tools, and those of its workspace, servers, subagents and result type."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, cast

from flue.authoring.render import AgentSpec, Subagent
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.errors import FlueError
from flue.events import FilesChanged
from flue.messages import ToolSpec
from flue.project.settings_files import program_files
from flue.project.trust import require_trust
from flue.runtime.history import History
from flue.runtime.results import finish_tool
from flue.runtime.run import AgentRun
from flue.runtime.scope import PROMPT_AGENT, Scope
from flue.runtime.subagents import task_tool
from flue.runtime.tool_call import PAGE_BYTES, READ_RESULT
from flue.toolset import Toolset

if TYPE_CHECKING:
    from flue.workspace.toolset import WorkspaceToolset


class AgentToolset(Toolset):
    def __init__(self, history: History, workspace: "WorkspaceToolset | None" = None) -> None:
        self.workspace = workspace
        self.servers = Toolset()
        self._history = history

    @property
    def sandbox(self) -> Any:
        return self.workspace and self.workspace.sandbox

    def tools(self, spec: AgentSpec) -> list[Tool]:
        tools = [*spec.tools.values(), *self._workspace(spec).tools(spec)]
        if subagents := self.subagents(spec):
            tools.append(task_tool(subagents))
        tools += self.servers.tools(spec)
        if spec.result:
            tools.append(finish_tool(spec.result))
        if self._history.has_long_results and READ_RESULT not in spec.tools:
            tools.append(_READ_RESULT_TOOL)
        return tools

    def instructions(self, spec: AgentSpec) -> list[str]:
        return [*self._workspace(spec).instructions(spec), *self.servers.instructions(spec)]

    def subagents(self, spec: AgentSpec) -> dict[str, Subagent]:
        return self._workspace(spec).subagents(spec) | spec.subagents

    async def status(self, spec: AgentSpec) -> list[str]:
        return await self._workspace(spec).status(spec)

    def _workspace(self, spec: AgentSpec) -> Toolset:
        if spec.skills and not self.workspace:  # skills need no sandbox, and any render may bring them
            from flue.workspace.toolset import WorkspaceToolset

            self.workspace = WorkspaceToolset()
        return self.workspace or _NOTHING


_NOTHING = Toolset()


@asynccontextmanager
async def open_toolset(agent_run: AgentRun) -> AsyncIterator[None]:
    """Open the sandbox and the servers that the agent's first render asks for, and set `agent_run.toolset`."""
    spec = agent_run.spec
    toolset = AgentToolset(agent_run.history)
    agent_run.toolset = toolset
    inherited = _parents_workspace(agent_run)
    async with AsyncExitStack() as stack:
        if spec.sandbox or inherited:
            from flue.workspace.toolset import open_workspace_toolset

            opening = open_workspace_toolset(spec, agent_run.toolset_context(), inherited)
            try:
                toolset.workspace = await stack.enter_async_context(opening)
            except FlueError as error:  # otherwise a subagent without its sandbox would be a mere error result
                raise agent_run.run.fail(error) from None
            if agent_run.run.was_paused:
                toolset.workspace.seen_files.update(agent_run.history.progress.seen_files)
        toolset.by_name(spec)  # find a clash of tool names before any server is started
        if spec.mcp:
            from flue.mcp.toolset import open_mcp_toolset

            programs = [file for server in spec.mcp.values() for file in program_files(server.command, server.cwd)]
            require_trust(agent_run.toolset_context().project.root, programs)
            connecting = open_mcp_toolset([*spec.mcp.values()], agent_run.toolset_context())
            toolset.servers = await stack.enter_async_context(connecting)
            toolset.by_name(spec)
        yield


async def record_changed_files(agent_run: AgentRun, *, is_pausing: bool = False) -> None:
    toolset = agent_run.toolset
    if isinstance(toolset, AgentToolset) and toolset.workspace and not _parents_workspace(agent_run):
        paths = await toolset.workspace.changed_files()
        if paths is not None:
            seen = dict(toolset.workspace.seen_files) if is_pausing else {}
            await agent_run.record(FilesChanged(paths, seen))


def _parents_workspace(agent_run: AgentRun) -> "WorkspaceToolset | None":
    shares = agent_run.is_subagent and agent_run.agent is not PROMPT_AGENT
    toolset = agent_run.parent.toolset if agent_run.parent and shares else None
    return toolset.workspace if isinstance(toolset, AgentToolset) and toolset.sandbox else None


async def _read_result(arguments: dict[str, Any], context: ToolContext) -> str:
    call_id = str(arguments.get("call_id"))
    whole = await cast(Scope, context).agent_run.run.conversation.long_result(call_id)
    if whole is None:
        raise ToolError(f"No result with the call_id {call_id!r} was cut.")
    offset = str(arguments.get("offset") or 0)
    if not offset.isdecimal():
        raise ToolError("`offset` must be a whole number of bytes.")
    data = whole.encode()
    start = int(offset)
    page = data[start : start + PAGE_BYTES].decode(errors="ignore")
    if start + PAGE_BYTES >= len(data):
        return page
    end = start + len(page.encode())
    return f"{page}\n[{end:,} of {len(data):,} bytes; go on with offset {end}]"


_READ_RESULT_TOOL = Tool(
    ToolSpec(
        READ_RESULT,
        "Read part of a tool result that was too long to show whole, from a byte offset on.",
        {
            "type": "object",
            "properties": {"call_id": {"type": "string"}, "offset": {"type": "integer", "default": 0}},
            "required": ["call_id"],
        },
    ),
    _read_result,
    read_only=True,
)
