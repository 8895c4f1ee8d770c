"""The ACP methods that an editor calls."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acp import RequestError, schema
from acp.agent.connection import AgentSideConnection
from ulid import ULID

from flue import __version__
from flue._util.text import json_copy
from flue.acp.client.protocol import FAILED, INVALID_PARAMS, NOT_FOUND, VERSION
from flue.acp.server.agents import ServedAgent
from flue.acp.server.requests import connection_from
from flue.acp.server.session import Editor, Session
from flue.acp.server.transport import StdioTransport
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.runtime.options import checked_name

OpenFolder = Callable[[Path], Awaitable[ServedAgent]]


async def serve(open_folder: OpenFolder, transport: StdioTransport) -> None:
    """Until the editor hangs up or this task is cancelled. Prompts still running are then aborted and settled."""
    agent: Any = _Methods(open_folder, transport)
    connection = AgentSideConnection(agent, transport, listening=False)
    try:
        await connection.listen()
    finally:
        await connection.close()


class _Methods:
    _editor: Editor

    def __init__(self, open_folder: OpenFolder, transport: StdioTransport) -> None:
        self._open_folder = open_folder
        self._transport = transport
        self._sessions: dict[str, Session] = {}

    def on_connect(self, connection: AgentSideConnection) -> None:
        self._editor = Editor(connection, self._transport)

    async def initialize(
        self, protocol_version: int, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        elicitation = client_capabilities and client_capabilities.elicitation
        self._editor.takes_forms = elicitation is not None and elicitation.form is not None
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"resume": {}, "close": {}},
        }
        return schema.InitializeResponse(
            protocol_version=VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(capabilities),
            agent_info=schema.Implementation(name="flue", version=__version__),
            auth_methods=[],
        )

    async def new_session(self, cwd: str, mcp_servers: Any = None, **_: Any) -> schema.NewSessionResponse:
        session = await self._open(cwd, None, mcp_servers)
        return schema.NewSessionResponse(session_id=session.id, modes=_modes(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Any = None, **_: Any
    ) -> schema.LoadSessionResponse:
        return schema.LoadSessionResponse(modes=_modes(await self._open(cwd, session_id, mcp_servers, replay=True)))

    async def resume_session(
        self, session_id: str, cwd: str, mcp_servers: Any = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(modes=_modes(await self._open(cwd, session_id, mcp_servers)))

    async def close_session(self, session_id: str, **_: Any) -> None:
        self._session(session_id).cancel()
        del self._sessions[session_id]

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        session = self._session(session_id)
        if mode_id not in session.served.modes:
            raise RequestError(
                INVALID_PARAMS, f"there is no mode {mode_id!r}; the modes are {list(session.served.modes)}"
            )
        session.mode = mode_id

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _as_request_error():
            return await self._session(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    def _session(self, id: str) -> Session:
        if id not in self._sessions:
            raise _unknown_session(id)
        return self._sessions[id]

    async def _open(self, cwd: str, stored_id: str | None, servers: Any, *, replay: bool = False) -> Session:
        """A new session, or with `stored_id` an earlier one."""
        with _as_request_error():
            if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
                raise FlueError("usage_error", f"cwd must be the absolute path of a folder, not {cwd!r}")
            id = checked_name("sessionId", stored_id) or str(ULID())
            folder = Path(cwd).resolve()
            connections = [connection_from(server) for server in servers or ()]
            already_open = self._sessions.get(id)
            if already_open and already_open.cwd == folder:
                session = already_open
            else:
                session = Session(id, folder, await self._open_folder(folder), self._editor)
            if stored_id:
                is_stored = await session.load(replay=replay, restore_mode=session is not already_open)
                if not (is_stored or already_open):  # a session is stored only with its first prompt
                    raise _unknown_session(id)
        session.connections = connections
        self._sessions[id] = session
        return session


def _modes(session: Session) -> schema.SessionModeState | None:
    modes = [schema.SessionMode(id=id, name=id.title(), description=text) for id, text in session.served.modes.items()]
    return schema.SessionModeState(current_mode_id=session.mode, available_modes=modes) if modes else None


def _unknown_session(id: str) -> RequestError:
    return RequestError(NOT_FOUND, f"there is no session {id!r}; start a new one", {"sessionId": id})


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except FlueError as error:
        envelope = Envelope.unadmitted(error)
        assert envelope.error
        code = INVALID_PARAMS if error.type in ("usage_error", "invalid_request") else FAILED
        raise RequestError(code, f"{error.type}: {envelope.error.message}", {"flue": json_copy(envelope)}) from None
