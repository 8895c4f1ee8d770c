"""A sandbox's tools and context, and the agent's skills, as a toolset."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from flue._util.concurrency import in_thread
from flue._util.redaction import mask, register_variables
from flue.authoring.render import AgentSpec, Subagent
from flue.authoring.tools import Tool
from flue.envelope import CallSummary
from flue.errors import FlueError
from flue.interfaces.sandbox import Sandbox
from flue.interfaces.skill import Skill
from flue.project.config import CACHE_FOLDER
from flue.project.settings_files import db_entries, program_files
from flue.toolset import Toolset, ToolsetContext
from flue.workspace.context.skills import catalog, load_skill, skill_tool
from flue.workspace.opening import Workspace, open_workspace
from flue.workspace.sandboxes.local import Local
from flue.workspace.sandboxes.policy import PathPolicy
from flue.workspace.status import describe_start
from flue.workspace.tools import DEFAULT_NAMES


class WorkspaceToolset(Toolset):
    """Without a workspace it offers only skills. The constructor starts nothing; `open_workspace_toolset` does."""

    def __init__(self, parent: "WorkspaceToolset | None" = None) -> None:
        self.workspace: Workspace | None = parent.workspace if parent else None
        self.hidden: list[Path] = parent.hidden if parent else []
        self.changed_by_subagents: list[str] = parent.changed_by_subagents if parent and parent.workspace else []
        """The absolute paths of the files that were changed in narrower sandboxes."""
        self._inherited = self.workspace is not None
        # A subagent never has a workspace tool that its parent lacks.
        self._parents_tools: set[str] | None = parent._offered if parent and parent.workspace else None
        self._offered: set[str] = set()
        self._tools: list[Tool] = []
        self._status = ""
        self.finished_calls: Callable[[], Sequence[CallSummary]] = list
        self._loaded_skills: dict[Path, Skill] = {}

    @property
    def sandbox(self) -> Sandbox | None:
        return self.workspace.sandbox if self.workspace else None

    @property
    def seen_files(self) -> dict[str, str]:
        return self.workspace.seen_files if self.workspace else {}

    def tools(self, spec: AgentSpec) -> list[Tool]:
        if self.workspace and not self._tools:
            self._tools = self.workspace.new_tools(self.finished_calls)
        chosen = spec.sandbox_tools
        if chosen is None:
            chosen = frozenset(DEFAULT_NAMES if self._parents_tools is None else self._parents_tools)
        allowed = chosen if self._parents_tools is None else chosen & self._parents_tools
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
        """The workspace's subagents are offered to the agent that opened it, and not to one another."""
        return self.workspace.context.subagents if self.workspace and not self._inherited else {}

    async def status(self, spec: AgentSpec) -> list[str]:
        if not spec.sandbox_status:
            return []
        if not self._status:
            folder = self.sandbox.root if isinstance(self.sandbox, Local) else None
            self._status = await in_thread(lambda: describe_start(folder))
        return [self._status]

    async def changed_files(self) -> list[str] | None:
        if not self.workspace:
            return None
        sandbox = self.workspace.tool_sandbox
        others = (os.path.relpath(path, sandbox.cwd) for path in self.changed_by_subagents)
        return sorted({*await sandbox.changed_files(), *others})

    def skills(self, spec: AgentSpec) -> dict[str, Skill]:
        """The agent's own skills win over the workspace's of the same name. A skill's file is read once per run."""
        own: dict[str, Skill] = {}
        for given in spec.skills:
            if isinstance(given, Path) and given not in self._loaded_skills:
                self._loaded_skills[given] = load_skill(given)
            skill = self._loaded_skills[given] if isinstance(given, Path) else given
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
    toolset.finished_calls = context.finished_calls
    sandbox = spec.sandbox
    if sandbox and toolset.sandbox:
        from flue.workspace.sandboxes.narrowing import narrowed

        sandbox = narrowed(toolset.sandbox, sandbox)
    if not sandbox:
        yield toolset
        return
    toolset.hidden = [*secret_files(context)]
    if isinstance(sandbox, Local):
        sandbox = sandbox.for_run(obeyed_files(context, spec), toolset.hidden)
        sandbox.notify = context.notify
    else:
        register_variables(getattr(sandbox, "env", {}))
    async with open_workspace(sandbox) as toolset.workspace:
        is_narrowed = parent is not None and parent.workspace is not None
        if not is_narrowed:  # The parent has already shown these warnings.
            for warning in toolset.workspace.context.warnings:
                context.notify(warning)
        yield toolset
        if is_narrowed:
            folder = toolset.workspace.sandbox.cwd
            toolset.changed_by_subagents += (os.path.join(folder, name) for name in await toolset.changed_files() or ())


def secret_files(context: ToolsetContext) -> Iterator[Path]:
    """The run's own private files, such as the store and the env file, as `hidden` paths for `PathPolicy`."""
    root = context.project.root
    yield from (*context.hidden, root / CACHE_FOLDER)
    if os.path.isfile(root / ".env") and PathPolicy(root).hides(".env"):  # The workspace may be another folder.
        yield root / ".env"
    if context.store_file:
        store = Path(os.path.realpath(context.store_file))
        # Beside the store lie its log and its locks. A store named `data` must not hide `database.py`.
        yield from (store, Path(f"{store}*" if store.suffix else f"{store}-*"))


def obeyed_files(context: ToolsetContext, spec: AgentSpec) -> Iterator[Path]:
    """The files that a later run executes or takes settings from, besides those in `PROTECTED_NAMES`."""
    project = context.project
    yield from (Path(sys.prefix), *(path.absolute() for path in context.protected))
    yield from db_entries(project.root, project.config.db, os.environ.get("FLUE_DB"))
    for server in spec.mcp.values():
        yield from program_files(server.command, server.cwd)
