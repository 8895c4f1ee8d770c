"""What an agent would load, found without starting a sandbox, a server or a model."""

from collections.abc import Iterator, Sequence
from typing import Any

from flue._util.redaction import mask
from flue._util.text import one_line
from flue.authoring.agent import Agent
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.render import AgentSpec, Delivery, Inputs, render
from flue.authoring.state import State
from flue.display.table import table
from flue.runtime.history import History
from flue.runtime.toolsets import AgentToolset
from flue.workspace.context.loading import Context, load_context
from flue.workspace.opening import Workspace
from flue.workspace.sandboxes.local import Local
from flue.workspace.toolset import WorkspaceToolset

_KINDS = ("context", "rules", "skills", "commands", "subagents", "mcp", "tools")


def inspect_agent(agent: Agent, data: Any, default_model: str) -> dict[str, Any]:
    """The report on the first render of a new conversation."""
    first = render(agent, Inputs(Delivery(""), State({}), data))
    workspace = WorkspaceToolset()
    toolset = AgentToolset(History(), workspace)
    context = (
        load_context(first.sandbox.policy, user=first.sandbox.user_context)
        if isinstance(first.sandbox, Local)
        else Context()
    )
    if first.sandbox:
        workspace.workspace = Workspace(first.sandbox, context)
    model = (first.model and first.model.model) or default_model or None
    return {
        "agent": agent.name,
        "model": None if first.harness else getattr(model, "name", model),
        "harness": first.harness and first.harness.command,
        "sandbox": first.sandbox and type(first.sandbox).__name__.lower(),
        "workspace": first.sandbox and first.sandbox.cwd,
        "instructions": mask("\n\n".join([*first.instructions, *toolset.instructions(first)])),
        "result": first.result and first.result.schema,
        **_listings(first, toolset, workspace, context),
        "warnings": context.warnings,
    }


def _listings(
    first: AgentSpec, toolset: AgentToolset, workspace: WorkspaceToolset, context: Context
) -> dict[str, list[dict[str, Any]]]:
    described: dict[str, dict[str, Any]] = {
        "skills": workspace.skills(first),
        "commands": context.commands,
        "subagents": toolset.subagents(first),
    }
    return {
        "context": [{"path": guide.path} for guide in context.guides],
        "rules": [{"path": rule.path, "always": rule.always, "description": rule.when} for rule in context.rules],
        **{
            kind: [{"name": name, "description": item.description} for name, item in items.items()]
            for kind, items in described.items()
        },
        "mcp": [_server(connection) for connection in first.mcp.values()],
        "tools": [
            {"name": name, "description": tool.spec.description, "parameters": tool.spec.parameters}
            | {"readOnly": tool.read_only}
            for name, tool in toolset.by_name(first).items()
        ],
    }


def _server(connection: McpConnection) -> dict[str, Any]:
    """Without its address and arguments, which may hold a secret."""
    return {"name": connection.name, "transport": "http" if connection.url else "stdio"}


def as_table(report: dict[str, Any]) -> str:
    def rows() -> Iterator[Sequence[object]]:
        for key in ("agent", "model", "harness", "sandbox", "workspace"):
            if value := report[key]:
                yield key, " ".join(value) if isinstance(value, tuple) else value, ""
        for kind in _KINDS:
            for item in report[kind]:
                about = "always in force" if item.get("always") else item.get("description", item.get("transport", ""))
                yield kind.removesuffix("s"), item.get("name") or item["path"], one_line(about, 80)

    return table(("KIND", "NAME", "DESCRIPTION"), rows())
