"""Gives the coding agent what `flue code` adds to it: a sandbox, the project's MCP servers and the user's rules."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from flue import Agent, coder, use_instruction
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.mcp_hook import add_mcp_connection
from flue.workspace.sandboxes.local import Local


def build_coder(sandbox: Local, mode: str, servers: Sequence[McpConnection], rules: Sequence[str]) -> Agent:
    """Unlike an agent file, this agent also reads the guides and skills in the user's home folder."""
    sandbox.user_context = True

    def code() -> str:
        instructions = coder.work(sandbox, mode)
        for server in servers:
            add_mcp_connection(server)
        for rule in rules:
            use_instruction(rule)
        return instructions

    return Agent(code, coder.code.name)


def project_servers(mcp_file: Path, mode: str, warn: Callable[[str], None]) -> list[McpConnection]:
    """The servers to start from a trusted `.mcp.json`. A mode that can only read starts none."""
    if not os.path.exists(mcp_file):
        return []
    from flue.mcp.secrets import register_secrets
    from flue.project.mcp_file import read_mcp_file, skim_mcp_file

    for connection in skim_mcp_file(mcp_file):  # The model can read the file, whichever servers start.
        register_secrets(connection)
    return read_mcp_file(mcp_file, warn) if mode == "agent" else []
