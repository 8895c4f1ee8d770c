"""`.mcp.json`: the MCP servers of a workspace, in the format that coding agents and editors share."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from flue._util.text import to_json
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from flue.inputs import parse_json, read_text

_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_TRAILING_COMMA = r",(?=\s*+[]}])"
_TYPES = ("", "stdio", "local", "http", "streamablehttp", "sse")

Scalar = str | bool | int | float


class _Entry(msgspec.Struct, rename="camel"):
    """One server in the file. Unknown keys are ignored, because other programs keep their own settings there."""

    type: str | None = None
    command: str | list[str] | None = None
    args: list[Scalar] | None = None
    cwd: str | None = None
    env: dict[str, Scalar] | None = None
    url: str | None = None
    http_url: str | None = None
    server_url: str | None = None
    headers: dict[str, Scalar] | None = None
    tools: list[str] | None = None
    optional: bool = False
    disabled: bool = False
    enabled: bool = True


class _UnsetVariable(Exception):
    """Holds the reference, such as `${TOKEN}`."""


def read_mcp_file(path: Path, warn: Callable[[str], object]) -> list[McpConnection]:
    """The enabled servers. One that needs an unset variable is skipped with a warning, as the task may not use it."""
    connections = []
    for name, table in _server_tables(path).items():
        try:
            entry = msgspec.convert(table, _Entry, strict=False)
            if entry.enabled and not entry.disabled:
                connections.append(_connection(name, entry, path.parent.absolute()))
        except _UnsetVariable as reference:
            advice = "Set it, or give a default as in ${NAME:-default}"
            warn(f"going on without the MCP server {name!r} of {path.name}: {reference} is not set. {advice}")
        except ValueError as error:
            raise FlueError("config_invalid", f"{path}, server {name!r}: {error}") from None
    return connections


def skim_mcp_file(path: Path) -> Iterator[McpConnection]:
    """Every server that can be parsed, even if it is disabled or lacks a variable, so that its secrets are known."""
    with suppress(FlueError):
        for name, table in _server_tables(path).items():
            with suppress(ValueError):
                entry = msgspec.convert(table, _Entry, strict=False)
                yield _connection(name, entry, path.parent, allow_unset=True)


def _server_tables(path: Path) -> dict[str, Any]:
    text = _plain_json(read_text(path, "config_invalid"))
    document = parse_json(text, str(path), "config_invalid") if text.strip() else {}
    servers = document.get("mcpServers", document.get("servers", document)) if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise FlueError("config_invalid", f'{path} must hold {{"mcpServers": {{"NAME": {{...}}}}}}; correct it')
    servers.pop("$schema", None)
    return servers


def _plain_json(text: str) -> str:
    """Blank out the comments and trailing commas that editors allow in their settings."""
    for extra in (_COMMENT, _TRAILING_COMMA):  # strings are matched first, so that their content stays
        text = re.sub(f"{_STRING}|{extra}", lambda found: found[1] or " " * len(found[0]), text, flags=re.DOTALL)
    return text


def _connection(name: str, entry: _Entry, folder: Path, *, allow_unset: bool = False) -> McpConnection:
    def lookup(found: re.Match[str]) -> str:
        variable = found["name"]
        default = found["default"]
        value = str(folder) if variable == "workspaceFolder" else os.environ.get(variable)
        if value is None and default is None and not allow_unset:
            raise _UnsetVariable(found[0])
        return value or default or ""

    def expand(value: Any) -> str:
        return _VARIABLE.sub(lookup, value) if isinstance(value, str) else to_json(value).decode()

    url = entry.url or entry.http_url or entry.server_url
    if re.sub(r"[\W_]", "", entry.type or "").lower() not in _TYPES:
        raise ValueError(f"the type {entry.type!r} is not supported; use stdio, http or sse")
    if bool(url) == bool(entry.command):
        raise ValueError('give either "command" or "url"')
    program = [entry.command.strip()] if isinstance(entry.command, str) else entry.command or []
    return McpConnection(
        name,
        url=expand(url).strip() if url else None,
        command=() if url else tuple(map(expand, [*program, *(entry.args or [])])),
        env={key: expand(value) for key, value in (entry.env or {}).items()},
        headers={key: expand(value) for key, value in (entry.headers or {}).items()},
        tools=None if entry.tools is None or "*" in entry.tools else tuple(entry.tools),
        optional=entry.optional,
        cwd=None if url else str(folder / expand(entry.cwd or ".")),
        from_mcp_file=True,
    )
