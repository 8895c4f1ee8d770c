"""The handshake with a harness: a new or resumed session, in the mode and with the model that are wanted."""

import asyncio
import shlex
import shutil
from typing import Any

from flue import __version__
from flue.acp.client import protocol
from flue.acp.client.connection import AcpConnection
from flue.acp.client.launch import START_TIMEOUT_VARIABLE, Launch
from flue.acp.client.presets import PRESETS, takes_files
from flue.envelope import HarnessInfo
from flue.errors import FlueError, option
from flue.runtime.run import AgentRun

_QUIET_SECONDS_AFTER_LOAD = 0.3
_MODELS_SHOWN = 20


async def open_session(connection: AcpConnection, launch: Launch, agent_run: AgentRun) -> HarnessInfo:
    """Sets `connection.session_id`."""
    try:
        async with asyncio.timeout(launch.start_timeout):
            initialized = await _initialize(connection, offer_files=takes_files(launch.command))
        capabilities = initialized.agent_capabilities or protocol.Capabilities()
        about = initialized.agent_info or protocol.AgentInfo()
        harness_id = launch.preset.name if launch.preset in PRESETS else about.name or launch.preset.name
        _check_same_harness(agent_run, harness_id)
        _check_attachments(agent_run, connection.name, capabilities)
        params = {"cwd": str(launch.cwd), "mcpServers": _mcp_servers(agent_run, connection.name, capabilities)}
        async with asyncio.timeout(launch.start_timeout * 2):  # it may start MCP servers, or load a long session
            if launch.resume is None:
                session = await _new_session(connection, params)
            else:
                session = await _resume_session(connection, params, launch.resume, capabilities)
            if launch.preset.mode:
                await _select_mode(connection, session, launch.preset.mode)
            if launch.model:
                await _select_model(connection, session, launch.model)
    except TimeoutError:
        problem = (
            f"{connection.name} did not get ready within {launch.start_timeout:g} s."
            f" Check that `{shlex.join(launch.command)}` speaks ACP on stdin and stdout,"
            f" or give it longer with {START_TIMEOUT_VARIABLE}"
        )
        raise FlueError("harness_unavailable", connection.peer.explain(problem)) from None
    return HarnessInfo(harness_id, about.version, connection.session_id or "")


async def _initialize(connection: AcpConnection, *, offer_files: bool) -> protocol.InitializeResult:
    params = {
        "protocolVersion": protocol.VERSION,
        "clientCapabilities": {"fs": {"readTextFile": offer_files, "writeTextFile": offer_files}, "terminal": False},
        "clientInfo": {"name": "flue", "version": __version__},
    }
    result = await connection.request("initialize", params, protocol.InitializeResult, "harness_unavailable")
    if result.protocol_version != protocol.VERSION:
        message = f"{connection.name} speaks ACP version {result.protocol_version}, and flue version {protocol.VERSION}"
        raise FlueError("harness_unavailable", f"{message}; use another release")
    return result


def _check_same_harness(agent_run: AgentRun, harness_id: str) -> None:
    stored = agent_run.run.conversation.totals.harness
    if stored and stored.id != harness_id:
        message = f"this conversation lives in {stored.id}, not {harness_id}; use another {option('id')}"
        raise FlueError("resume_unsupported", message)


def _check_attachments(agent_run: AgentRun, name: str, capabilities: protocol.Capabilities) -> None:
    accepted = capabilities.prompt_capabilities or {}
    for attachment in agent_run.inputs.delivery.attachments:
        if attachment.image and not accepted.get("image"):
            raise FlueError("invalid_request", f"{name} does not take images; name the file in the message")
        if attachment.document and not accepted.get("embeddedContext"):
            raise FlueError("invalid_request", f"{name} does not take PDFs; name the file in the message")


def _mcp_servers(agent_run: AgentRun, name: str, capabilities: protocol.Capabilities) -> list[dict[str, Any]]:
    servers = []
    for server in agent_run.spec.mcp.values():
        if server.command and not shutil.which(server.command[0]):  # the harness would not report that
            agent_run.notify(f"{server.command[0]} was not found here, so MCP server {server.name!r} may not start")
        if not server.url or (capabilities.mcp_capabilities or {}).get("http"):
            servers.append(protocol.mcp_server(server))
            continue
        problem = f"{name} cannot reach MCP servers over HTTP, such as {server.name!r}"
        if not server.optional:
            raise FlueError("mcp_unavailable", f"{problem}; give it as a command")
        agent_run.notify(f"{problem}; going on without it")
    return servers


async def _new_session(connection: AcpConnection, params: dict[str, Any]) -> protocol.Session:
    session = await connection.request("session/new", params, protocol.Session, "harness_failed")
    if not session.session_id:
        raise FlueError("harness_failed", f"{connection.name} answered session/new without a session id; update it")
    connection.session_id = session.session_id
    return session


async def _resume_session(
    connection: AcpConnection, params: dict[str, Any], id: str, capabilities: protocol.Capabilities
) -> protocol.Session:
    advice = f"Start a new session instead: drop --resume, or use another {option('id')}"
    must_load = (capabilities.session_capabilities or {}).get("resume") is None
    if must_load and not capabilities.load_session:
        raise FlueError("resume_unsupported", f"{connection.name} cannot resume a session. {advice}")
    method = "session/load" if must_load else "session/resume"
    params = params | {"sessionId": id}
    session = await connection.request(method, params, protocol.Session, "resume_unsupported", advice)
    if session.session_id not in (None, id):
        raise FlueError("resume_unsupported", f"{connection.name} opened another session than {id!r}. {advice}")
    connection.session_id = id
    if must_load:  # loading sends the whole history again, which is not part of this run
        await connection.drain(quiet_seconds=_QUIET_SECONDS_AFTER_LOAD)
    return session


async def _select_mode(connection: AcpConnection, session: protocol.Session, mode: str) -> None:
    modes = session.modes or protocol.Modes()
    if modes.current_mode_id != mode and any(offered.id == mode for offered in modes.available_modes):
        params = {"sessionId": connection.session_id, "modeId": mode}
        await connection.request("session/set_mode", params, protocol.Session, "harness_failed")


async def _select_model(connection: AcpConnection, session: protocol.Session, model: str) -> None:
    """Use the session's config option, or else the older method `session/set_model`."""
    setting = next((item for item in session.config_options or () if "model" in (item.category, item.id)), None)
    params = {"sessionId": connection.session_id}
    if setting is None:
        method = "session/set_model"
        params |= {"modelId": model}
    else:
        method = "session/set_config_option"
        params |= {"configId": setting.id or "", "value": _model_value(connection.name, setting, model)}
    advice = f"It cannot use the model {model!r}; name another, or none"
    await connection.request(method, params, protocol.Session, "model_not_found", advice)


def _model_value(harness: str, setting: protocol.Choice, model: str) -> str:
    """The value of the config option that the user means by `model`."""
    offered = setting.values()
    if model in offered or not offered:
        return model
    # qwen adds the kind of login in brackets.
    named = [value for value, name in offered.items() if model in (name, value.partition("(")[0])]
    if len(named) == 1:
        return named[0]
    likely = named or [value for value in offered if model.lower() in value.lower()] or list(offered)
    listed = ", ".join(likely[:_MODELS_SHOWN]) + (", …" if len(likely) > _MODELS_SHOWN else "")
    raise FlueError("model_not_found", f"{harness} has no single model {model!r}. Choose one of: {listed}")
