"""All that an agent works with: its own tools, and those that its other hooks bring."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flue.authoring.render import Render, Subagent
from flue.authoring.tools import Tool
from flue.errors import FlueError
from flue.events import Logged
from flue.masking import mask, register, secrets_in
from flue.project.config import CACHE_FOLDER
from flue.runtime.run import Run, Strand

if TYPE_CHECKING:
    from flue.workspace.context.skills import Skill
    from flue.workspace.opening import Workspace
    from flue.workspace.sandboxes.interface import Sandbox


class Equipment:
    def __init__(self, above: "Equipment | None" = None) -> None:
        self.workspace: Workspace | None = above.workspace if above else None
        self.remote_tools: list[Tool] = []
        self.hidden: list[Path] = above.hidden if above else []
        self._inherited = self.workspace is not None
        # A subagent never has a workspace tool that its parent lacks.
        self._ceiling: set[str] | None = above._offered if above and above.workspace else None
        self._offered: set[str] = set()
        self._loaded: dict[Path, Skill] = {}

    @property
    def sandbox(self) -> "Sandbox | None":
        return self.workspace.sandbox if self.workspace else None

    def tools(self, render: Render) -> dict[str, Tool]:
        brought = self.workspace.tools if self.workspace else []
        for only in (self._ceiling, render.sandbox_tools):
            brought = [tool for tool in brought if only is None or tool.spec.name in only]
        self._offered = {tool.spec.name for tool in brought}
        if skills := self.skills(render):
            from flue.workspace.context.skills import skill_tool

            brought.append(skill_tool(skills, self.hidden))
        if subagents := self.subagents(render):
            from flue.runtime.subagents import task_tool

            brought.append(task_tool(subagents))
        tools = dict(render.tools)
        for tool in (*brought, *self.remote_tools):
            if tools.setdefault(tool.spec.name, tool) is not tool:
                raise FlueError(
                    "agent_error", f"duplicate tool name {tool.spec.name!r}: a hook brings it; rename yours"
                )
        return tools

    def instructions(self, render: Render) -> str:
        parts = [*render.instructions, *(self.workspace.instructions if self.workspace else ())]
        skills = self.skills(render)
        if not all(skill.user_only for skill in skills.values()):
            from flue.workspace.context.skills import catalog

            parts.append(mask(catalog(skills)))
        return "\n\n".join(parts)

    def skills(self, render: Render) -> "dict[str, Skill]":
        """The agent's own win over the workspace's. A file is read once per run."""
        own: dict[str, Skill] = {}
        for given in render.skills:
            if isinstance(given, Path) and given not in self._loaded:
                from flue.workspace.context.skills import load_skill

                self._loaded[given] = load_skill(given)
            skill = self._loaded[given] if isinstance(given, Path) else given
            if skill.name in own:
                raise FlueError("agent_error", f"duplicate skill name {skill.name!r}; rename one")
            own[skill.name] = skill
        return (self.workspace.context.skills if self.workspace else {}) | own

    def subagents(self, render: Render) -> dict[str, Subagent]:
        """The workspace's are offered to the agent that opened it, and not to one another."""
        return (self.workspace.context.subagents if self.workspace and not self._inherited else {}) | render.subagents


@asynccontextmanager
async def equip(strand: Strand, first: Render) -> AsyncIterator[Equipment]:
    """Open what the first render asks for, for the length of the strand."""
    run = strand.run
    equipment = Equipment(strand.above.equipment if strand.above else None)

    def notify(text: str) -> None:
        strand.emit(Logged(mask(text)))

    async with AsyncExitStack() as stack:
        if first.sandbox and not equipment.workspace:
            from flue.workspace.opening import open_workspace

            register(*secrets_in(getattr(first.sandbox, "env", {}).items()))
            equipment.hidden = [*secret_files(run)]
            opening = open_workspace(first.sandbox, obeyed_files(run, first), equipment.hidden)
            equipment.workspace = await stack.enter_async_context(opening)
            for warning in equipment.workspace.context.warnings:
                notify(warning)
        elif first.sandbox and not isinstance(equipment.sandbox, type(first.sandbox)):
            # Going on could mean a shell on the host for an agent that asked for isolation.
            message = f"{strand.agent.name!r} asks for another kind of sandbox than its parent's; give both the same"
            raise FlueError("sandbox_unavailable", message)
        equipment.tools(first)  # a fault of the agent's own is found before any server is started
        if first.mcp:
            from flue.bridges.mcp import connect_all

            connecting = connect_all([*first.mcp.values()], notify)
            equipment.remote_tools = await stack.enter_async_context(connecting)
            equipment.tools(first)
        yield equipment


def secret_files(run: Run) -> Iterator[Path]:
    root, location = run.setup.project.root, run.journal.store.location
    yield from (*run.setup.hidden, root / ".env", root / CACHE_FOLDER)
    if "://" not in location and location != ":memory:":
        store = os.path.realpath(location)
        yield from (Path(store + suffix) for suffix in ("", "-wal", "-shm", "-journal", "-locks"))


def obeyed_files(run: Run, first: Render) -> Iterator[Path]:
    """What a later run executes or believes, besides the files that are known by name."""
    from flue.project.trust import trust_folder

    project = run.setup.project
    yield from (*(path.absolute() for path in run.setup.protected), trust_folder(), Path(sys.prefix))
    entries = [project.root / setting for setting in (project.config.db, os.environ.get("FLUE_DB")) if setting]
    yield from (entry for entry in entries if entry.suffix == ".py")
    for connection in first.mcp.values():
        program = (Path(connection.cwd or ".", word).absolute() for word in connection.command)
        yield from filter(os.path.isfile, program)
