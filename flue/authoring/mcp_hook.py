"""`use_mcp_connection`."""

import os
from collections.abc import Mapping, Sequence

from flue.authoring.mcp_connection import McpConnection
from flue.authoring.render import current


def use_mcp_connection(
    name: str,
    *,
    url: str | None = None,
    command: Sequence[str] | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    tools: Sequence[str] | None = None,
    optional: bool = False,
    cwd: str | os.PathLike[str] | None = None,
) -> None:
    """Offer an MCP server's tools, or only those in `tools`, as `mcp__<name>__<tool>`. It is read once per run."""
    render = current("use_mcp_connection")
    render.claim("MCP connection", name)
    if bool(url) == bool(command):
        raise ValueError("use_mcp_connection() takes either url or command")
    if isinstance(command, str) or isinstance(tools, str):
        raise TypeError("command and tools are lists, as in command=['python', 'server.py']")
    render.mcp[name] = McpConnection(
        name=name,
        url=url,
        command=tuple(map(os.fspath, command or ())),
        env=dict(env or {}),
        headers=dict(headers or {}),
        tools=None if tools is None else tuple(tools),
        optional=optional,
        cwd=os.fspath(cwd) if cwd else None,
    )
