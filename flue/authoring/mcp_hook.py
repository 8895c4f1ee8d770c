"""`use_mcp_connection`."""

import math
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
    timeout: float | None = None,
    shared: bool = False,
) -> None:
    """Offer an MCP server's tools as `mcp__<name>__<tool>`. Only the first render of a run starts servers.

    Args:
        name: What the server is called in tool names, in messages and by `flue mcp login`.
        url: The server's HTTP endpoint. Give either this or `command`.
        command: The program that serves over stdio, and its arguments.
        env: Variables for the program, which inherits only a few.
        headers: Sent with each HTTP request.
        tools: Offer only these, by the server's own names.
        optional: Go on without the server if it cannot be reached.
        cwd: The folder in which the program starts.
        timeout: The seconds that a call may go without progress. By default `FLUE_MCP_TIMEOUT`, or else 300.
        shared: Keep one server for all the runs of a batch, worker or `Runner`.
    """
    current("use_mcp_connection")  # a call outside an agent is reported before a fault in its arguments
    if bool(url) == bool(command):
        raise ValueError("use_mcp_connection() takes either url or command")
    if isinstance(command, str) or isinstance(tools, str):
        raise TypeError("command and tools are lists, as in command=['python', 'server.py']")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ValueError(f"use_mcp_connection() got timeout={timeout!r}; give a number of seconds above 0")
    connection = McpConnection(
        name=name,
        url=url,
        command=tuple(map(os.fspath, command or ())),
        env=dict(env or {}),
        headers=dict(headers or {}),
        tools=None if tools is None else tuple(tools),
        optional=optional,
        cwd=os.fspath(cwd) if cwd else None,
        timeout=timeout,
        shared=shared,
    )
    add_mcp_connection(connection)


def add_mcp_connection(connection: McpConnection) -> None:
    """The hook behind `use_mcp_connection`, for a server whose settings were read from a file."""
    spec = current("use_mcp_connection")
    spec.claim("MCP connection", connection.name)
    spec.mcp[connection.name] = connection
