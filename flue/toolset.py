"""A source of tools besides the agent's own functions, such as a workspace or an MCP server."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from flue._util.shared import SharedContexts
from flue.authoring.render import AgentSpec, Subagent
from flue.authoring.tools import Tool
from flue.envelope import CallSummary
from flue.errors import FlueError
from flue.project.config import Project

AskUser = Callable[[str], Awaitable[str | None]]
"""Puts a question to the user, and gives the line that they typed. None means that nobody answered."""
DECLINE = "/no"
"""The line with which the user declines to answer."""


class Toolset:
    """The runtime calls `tools`, `instructions` and `subagents` before every model call, so they must be quick."""

    @property
    def sandbox(self) -> Any:
        """The sandbox that its tools act in, if any."""
        return None

    def tools(self, spec: AgentSpec) -> list[Tool]:
        return []

    def by_name(self, spec: AgentSpec) -> dict[str, Tool]:
        named: dict[str, Tool] = {}
        for tool in self.tools(spec):
            if named.setdefault(tool.spec.name, tool) is not tool:
                source = "the typed result needs it" if tool.is_finish else "a hook brings it"
                raise FlueError("agent_error", f"duplicate tool name {tool.spec.name!r}: {source}; rename yours")
        return named

    def instructions(self, spec: AgentSpec) -> list[str]:
        """Paragraphs to add after the agent's own instructions."""
        return []

    def subagents(self, spec: AgentSpec) -> dict[str, Subagent]:
        return {}

    async def status(self, spec: AgentSpec) -> list[str]:
        """Facts for the end of the history, as from `use_status(text, volatile=True)`."""
        return []

    async def changed_files(self) -> list[str] | None:
        """Asked once, when the work has ended, for the envelope's `artifacts`. None if the toolset has no files."""
        return None


class ToolsetContext(Struct, frozen=True, kw_only=True):
    """What a run tells a toolset that it opens."""

    project: Project
    notify: Callable[[str], object]
    """Shows a line to the user."""
    shared: SharedContexts
    """Holds what should stay open from one run of a Runner to the next."""
    store_file: Path | None = None
    """The SQLite file of the run's store, if it has one."""
    protected: tuple[Path, ...] = ()
    """Files that a later run obeys, such as the agent's own file."""
    hidden: tuple[Path, ...] = ()
    """Files with secrets that the command was given, such as that of `--env`."""
    ask_user: AskUser | None = None
    finished_calls: Callable[[], Sequence[CallSummary]] = list
    """The agent's calls for the current message, those from before a pause or a crash included."""
