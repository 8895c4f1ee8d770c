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
from flue.acp.server.requests import connection_from
from flue.acp.server.session import Served, Session
from flue.acp.server.wire import Wire
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.runtime.options import checked_name

Opener = Callable[[Path], Awaitable[Served]]


async def serve(open_folder: Opener, wire: Wire) -> None:
    """Until the editor hangs up or this task is cancelled. Prompts still running are then aborted and settled."""
    agent: Any = _Methods(open_folder, wire)
    connection = AgentSideConnection(agent, wire, listening=False)
    try:
        await connection.listen()
    finally:
        await connection.close()


class _Methods:
    _editor: AgentSideConnection

    def __init__(self, open_folder: Opener, wire: Wire) -> None:
        self._open_folder, self._wire = open_folder, wire
        self._sessions: dict[str, Session] = {}

    def on_connect(self, editor: AgentSideConnection) -> None:
        self._editor = editor

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"resume": {}, "close": {}},
        }
        return schema.InitializeResponse(
            protocol_version=1,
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
            raise RequestError(-32602, f"there is no mode {mode_id!r}; the modes are {list(session.served.modes)}")
        session.mode = mode_id

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with _reported():
            return await self._session(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    def _session(self, id: str) -> Session:
        if id not in self._sessions:
            raise _unknown(id)
        return self._sessions[id]

    async def _open(self, cwd: str, known: str | None, servers: Any, *, replay: bool = False) -> Session:
        with _reported():
            if not (Path(cwd).is_absolute() and Path(cwd).is_dir()):
                raise FlueError("usage_error", f"cwd must be the absolute path of a folder, not {cwd!r}")
            id, folder = checked_name("sessionId", known) or str(ULID()), Path(cwd).resolve()
            connections = [connection_from(server) for server in servers or ()]
            session = live = self._sessions.get(id)
            if session is None or session.cwd != folder:
                session = Session(id, folder, await self._open_folder(folder), self._editor, self._wire)
            if known and not await session.recall(replay=replay, restore_mode=session is not live) and not live:
                raise _unknown(id)
        session.connections = connections
        self._sessions[id] = session
        return session


def _modes(session: Session) -> schema.SessionModeState | None:
    modes = [schema.SessionMode(id=id, name=id.title(), description=text) for id, text in session.served.modes.items()]
    return schema.SessionModeState(current_mode_id=session.mode, available_modes=modes) if modes else None


def _unknown(id: str) -> RequestError:
    return RequestError(-32002, f"there is no session {id!r}; start a new one", {"sessionId": id})


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except FlueError as error:
        envelope = Envelope.unadmitted(error)
        assert envelope.error
        code = -32602 if error.type in ("usage_error", "invalid_request") else -32603
        raise RequestError(code, f"{error.type}: {envelope.error.message}", {"flue": json_copy(envelope)}) from None
