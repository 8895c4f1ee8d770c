"""A sandbox's tools and context, and the agent's skills, as a toolset."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from flue._util.redaction import mask, register, secrets_in
from flue.authoring.render import AgentSpec, Subagent
from flue.authoring.tools import Tool
from flue.errors import FlueError
from flue.project.config import CACHE_FOLDER
from flue.project.trust import trust_folder
from flue.toolset import Toolset, ToolsetContext
from flue.workspace.context.skills import Skill, catalog, load_skill, skill_tool
from flue.workspace.opening import Workspace, open_workspace
from flue.workspace.sandboxes.interface import Sandbox
from flue.workspace.tools import DEFAULT_NAMES


class WorkspaceToolset(Toolset):
    """Without a workspace it offers only skills. Making one starts nothing."""

    def __init__(self, parent: "WorkspaceToolset | None" = None) -> None:
        self.workspace: Workspace | None = parent.workspace if parent else None
        self.hidden: list[Path] = parent.hidden if parent else []
        self._inherited = self.workspace is not None
        # A subagent never has a workspace tool that its parent lacks.
        self._ceiling: set[str] | None = parent._offered if parent and parent.workspace else None
        self._offered: set[str] = set()
        self._tools: list[Tool] = []
        self._loaded: dict[Path, Skill] = {}

    @property
    def sandbox(self) -> Sandbox | None:
        return self.workspace.sandbox if self.workspace else None

    def tools(self, spec: AgentSpec) -> list[Tool]:
        if self.workspace and not self._tools:
            self._tools = self.workspace.new_tools()
        chosen = spec.sandbox_tools
        if chosen is None:
            chosen = frozenset(DEFAULT_NAMES if self._ceiling is None else self._ceiling)
        allowed = chosen if self._ceiling is None else chosen & self._ceiling
        tools = [tool for tool in self._tools if tool.spec.name in allowed]
        self._offered = {tool.spec.name for tool in tools}
        if skills := self.skills(spec):
            tools.append(skill_tool(skills, self.hidden))
        return tools

    def instructions(self, spec: AgentSpec) -> list[str]:
        parts = list(self.workspace.instructions if self.workspace else ())
        skills = self.skills(spec)
        if not all(skill.user_only for skill in skills.values()):
            parts.append(mask(catalog(skills)))
        return parts

    def subagents(self, spec: AgentSpec) -> dict[str, Subagent]:
        """The workspace's are offered to the agent that opened it, and not to one another."""
        return self.workspace.context.subagents if self.workspace and not self._inherited else {}

    def skills(self, spec: AgentSpec) -> dict[str, Skill]:
        """The agent's own win over the workspace's. A file is read once per run."""
        own: dict[str, Skill] = {}
        for given in spec.skills:
            if isinstance(given, Path) and given not in self._loaded:
                self._loaded[given] = load_skill(given)
            skill = self._loaded[given] if isinstance(given, Path) else given
            if skill.name in own:
                raise FlueError("agent_error", f"duplicate skill name {skill.name!r}; rename one")
            own[skill.name] = skill
        return (self.workspace.context.skills if self.workspace else {}) | own


@asynccontextmanager
async def open_workspace_toolset(
    spec: AgentSpec, context: ToolsetContext, parent: WorkspaceToolset | None
) -> AsyncIterator[WorkspaceToolset]:
    """Open the sandbox that an agent's first render asks for. A subagent passes the toolset of its `parent`."""
    toolset = WorkspaceToolset(parent)
    if spec.sandbox and not toolset.workspace:
        register(*secrets_in(getattr(spec.sandbox, "env", {}).items()))
        toolset.hidden = [*secret_files(context)]
        async with open_workspace(spec.sandbox, obeyed_files(context, spec), toolset.hidden) as toolset.workspace:
            for warning in toolset.workspace.context.warnings:
                context.notify(warning)
            yield toolset
    elif spec.sandbox and not isinstance(toolset.sandbox, type(spec.sandbox)):
        # Going on could mean a shell on the host for an agent that asked for isolation.
        message = "a subagent asks for another kind of sandbox than its parent's; give both the same"
        raise FlueError("sandbox_unavailable", message)
    else:
        yield toolset


def secret_files(context: ToolsetContext) -> Iterator[Path]:
    root = context.project.root
    yield from (*context.hidden, root / ".env", root / CACHE_FOLDER)
    if context.store_file:
        store = os.path.realpath(context.store_file)
        yield from (Path(store + suffix) for suffix in ("", "-wal", "-shm", "-journal", "-locks"))


def obeyed_files(context: ToolsetContext, spec: AgentSpec) -> Iterator[Path]:
    """What a later run executes or believes, besides the files that are known by name."""
    project = context.project
    yield from (*(path.absolute() for path in context.protected), trust_folder(), Path(sys.prefix))
    entries = [project.root / setting for setting in (project.config.db, os.environ.get("FLUE_DB")) if setting]
    yield from (entry for entry in entries if entry.suffix == ".py")
    for connection in spec.mcp.values():
        program = (Path(connection.cwd or ".", word).absolute() for word in connection.command)
        yield from filter(os.path.isfile, program)
