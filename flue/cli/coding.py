"""From a folder and flags to the coding agent and its message."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flue import coder
from flue.authoring import Agent, use_instruction
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.mcp_hook import add_mcp_connection
from flue.cli.console import console
from flue.project.config import find_root
from flue.project.trust import MCP_FILE
from flue.workspace.sandboxes.isolated import isolated, isolation_problem
from flue.workspace.sandboxes.local import Local, local


def coding_agent(
    workspace: Path,
    *,
    trusted: bool,
    mode: str = "agent",
    sandbox: str | None = None,
    network: bool = False,
    ripgrep: Path | None = None,
    rules: Sequence[str] = (),
) -> tuple[Agent, dict[str, Any]]:
    """The agent, and what `session.make_setup` needs for it."""
    root = find_root(workspace)
    particular: dict[str, Any] = {"keep_model": True, "protected": (root / MCP_FILE,)}
    place: Local = local(workspace, ripgrep=ripgrep)
    if mode == "agent" and sandbox != "local":
        if sandbox is None and (problem := isolation_problem(place.root)):
            console.note(f"{problem}, so shell commands run on the host and need approval")
            particular["confirm"] = ("bash",)
        else:
            place = isolated(workspace, network=network, ripgrep=ripgrep)
    servers = _mcp_servers(root / MCP_FILE, mode) if trusted and os.path.exists(root / MCP_FILE) else []

    def code() -> str:
        instructions = coder.work(place, mode)
        for server in servers:
            add_mcp_connection(server)
        for rule in rules:
            use_instruction(rule)
        return instructions

    return Agent(code, coder.code.name), particular


def _mcp_servers(file: Path, mode: str) -> list[McpConnection]:
    from flue.mcp.secrets import register_secrets
    from flue.project.mcp_file import read_mcp_file, skim_mcp_file

    for connection in skim_mcp_file(file):  # the model can read the file, whichever servers start
        register_secrets(connection)
    return read_mcp_file(file, console.note) if mode == "agent" else []
