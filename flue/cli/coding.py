"""From a folder and flags to the coding agent and its message."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flue import Agent, coder, use_instruction
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.mcp_hook import add_mcp_connection
from flue.cli.console import console
from flue.cli.options import Flags
from flue.project.config import find_root
from flue.project.settings_files import MCP_FILE
from flue.workspace.sandboxes.git import checkout_of
from flue.workspace.sandboxes.isolated import isolated, isolation_problem
from flue.workspace.sandboxes.local import Local, local


def coding_agent(
    workspace: Path,
    flags: Flags,
    *,
    trusted: bool,
    mode: str = "agent",
    whole_checkout: bool = False,
    ripgrep: Path | None = None,
    rules: Sequence[str] = (),
) -> tuple[Agent, dict[str, Any]]:
    """The agent, and what `session.make_options` needs for it."""
    root = find_root(workspace)
    particular: dict[str, Any] = {"keep_model": True, "protected": (root / MCP_FILE,)}
    add_dirs = [*flags.add_dir, checkout_of(workspace)] if whole_checkout else flags.add_dir
    place: Local = local(workspace, ripgrep=ripgrep, pass_env=flags.pass_env, add_dirs=add_dirs)
    if mode == "agent" and flags.sandbox != "local":
        if flags.sandbox is None and (problem := isolation_problem(place.root)):
            console.note(f"{problem}. Until then, shell commands run on the host and need approval")
            particular["confirm"] = ("bash",)
        else:
            place = isolated(
                workspace, network=flags.network, ripgrep=ripgrep, pass_env=flags.pass_env, add_dirs=add_dirs
            )
    place.user_context = True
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
