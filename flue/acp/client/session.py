"""The handshake with a harness: a new or resumed session, in the mode and with the model that are wanted."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from flue import __version__
from flue.acp.client import wire
from flue.acp.client.connection import AcpConnection
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from flue.events import Listener, Logged

_REPLAY_QUIET = 0.3
_MODELS_SHOWN = 20


async def greet(link: AcpConnection, *, offer_files: bool) -> wire.Greeting:
    params = {
        "protocolVersion": wire.PROTOCOL_VERSION,
        "clientCapabilities": {"fs": {"readTextFile": offer_files, "writeTextFile": offer_files}, "terminal": False},
        "clientInfo": {"name": "flue", "version": __version__},
    }
    greeting = await link.request("initialize", params, wire.Greeting, "harness_unavailable")
    if greeting.protocol_version != wire.PROTOCOL_VERSION:
        message = f"{link.name} speaks ACP version {greeting.protocol_version}, and flue version 1; use another release"
        raise FlueError("harness_unavailable", message)
    return greeting


def servers_for(
    link: AcpConnection, can: wire.Capabilities, wanted: Iterable[McpConnection], emit: Listener
) -> list[Any]:
    servers = []
    for connection in wanted:
        if connection.command and not shutil.which(connection.command[0]):  # the harness would not say so
            emit(Logged(f"{connection.command[0]} was not found here, so MCP server {connection.name!r} may not start"))
        if not connection.url or (can.mcp_capabilities or {}).get("http"):
            servers.append(wire.server(connection))
            continue
        problem = f"{link.name} cannot reach MCP servers over HTTP, such as {connection.name!r}"
        if not connection.optional:
            raise FlueError("mcp_unavailable", f"{problem}; give it as a command")
        emit(Logged(f"{problem}; going on without it"))
    return servers


async def open_session(
    link: AcpConnection, can: wire.Capabilities, cwd: Path, servers: list[Any], resume: str | None
) -> wire.SessionState:
    params = {"cwd": str(cwd), "mcpServers": servers}
    if resume is None:
        state = await link.request("session/new", params, wire.SessionState, "harness_failed")
        if not state.session_id:
            raise FlueError("harness_failed", f"{link.name} answered session/new without a session id; update it")
        link.session_id = state.session_id
        return state

    advice = "Start a new session instead: drop --resume, or use another --id"
    replays = (can.session_capabilities or {}).get("resume") is None
    if replays and not can.load_session:
        raise FlueError("resume_unsupported", f"{link.name} cannot resume a session. {advice}")
    method = "session/load" if replays else "session/resume"
    state = await link.request(method, params | {"sessionId": resume}, wire.SessionState, "resume_unsupported", advice)
    if state.session_id not in (None, resume):
        raise FlueError("resume_unsupported", f"{link.name} opened another session than {resume!r}. {advice}")
    link.session_id = resume
    if replays:
        await link.settle(quiet=_REPLAY_QUIET)
    return state


async def select_mode(link: AcpConnection, state: wire.SessionState, mode: str) -> None:
    modes = state.modes or wire.Modes()
    if modes.current_mode_id != mode and any(offered.id == mode for offered in modes.available_modes):
        params = {"sessionId": link.session_id, "modeId": mode}
        await link.request("session/set_mode", params, wire.SessionState, "harness_failed")


async def select_model(link: AcpConnection, state: wire.SessionState, model: str) -> None:
    """By the session's config option, or else by the method that came before those."""
    option = next((option for option in state.config_options or () if "model" in (option.category, option.id)), None)
    if option is None:
        method, params = "session/set_model", {"modelId": model}
    else:
        method = "session/set_config_option"
        params = {"configId": option.id or "", "value": _value(link, option, model)}
    advice = f"It cannot use the model {model!r}; name another, or none"
    await link.request(method, {"sessionId": link.session_id, **params}, wire.SessionState, "model_not_found", advice)


def _value(link: AcpConnection, option: wire.Choice, model: str) -> str:
    offered = option.values()
    if model in offered or not offered:
        return model
    # qwen adds the kind of login in brackets.
    named = [value for value, name in offered.items() if model in (name, value.partition("(")[0])]
    if len(named) == 1:
        return named[0]
    likely = named or [value for value in offered if model.lower() in value.lower()] or list(offered)
    listed = ", ".join(likely[:_MODELS_SHOWN]) + (", …" if len(likely) > _MODELS_SHOWN else "")
    raise FlueError("model_not_found", f"{link.name} has no single model {model!r}. Choose one of: {listed}")
