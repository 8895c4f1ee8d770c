"""One conversation in an editor: its prompts, its permission requests and its history."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from acp import RequestError, schema
from acp.agent.connection import AgentSideConnection
from acp.utils import serialize_params
from msgspec import Struct
from msgspec.structs import replace

from flue._util.text import json_copy
from flue.acp.client.protocol import FAILED
from flue.acp.server.agents import ServedAgent
from flue.acp.server.content import describe_call
from flue.acp.server.requests import input_from
from flue.acp.server.transport import StdioTransport
from flue.acp.server.updates import Updates
from flue.authoring.mcp_connection import McpConnection
from flue.messages import ToolCall
from flue.runtime.policy import Answer
from flue.runtime.values import Values
from flue.toolset import DECLINE

_MODE_STATE = "editor_mode"
_STOP_REASONS: dict[str, Literal["cancelled", "max_tokens", "max_turn_requests", "refusal"]] = {
    "submission_aborted": "cancelled",
    "output_truncated": "max_tokens",
    "limit_exceeded": "max_turn_requests",
    "refused": "refusal",
}


class Editor(Struct):
    """The other end of the connection."""

    connection: AgentSideConnection
    transport: StdioTransport
    takes_forms: bool = False
    """Whether it can put a question to the user, which ACP calls elicitation."""


class Session:
    def __init__(self, id: str, cwd: Path, served: ServedAgent, editor: Editor) -> None:
        self.id = id
        self.cwd = cwd
        self.served = served
        self._default_mode = next(iter(served.modes), "")
        self.mode = self._default_mode
        self.connections: list[McpConnection] = []
        self._editor = editor
        self._notices = list(served.notices)
        self._always_allowed: set[str] = set()
        self._prompts: set[asyncio.Task[Any]] = set()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        input = input_from(blocks, self.id, self.served.data)
        if self.served.modes:
            # Save the mode, so that a read-only session stays read-only when it is resumed.
            input = replace(input, state={_MODE_STATE: self.mode})
        agent, options = self.served.prepare(self.mode, self.connections)
        options = replace(
            options,
            policy=replace(options.policy, ask=self._ask_approval),
            ask_user=self._ask_question if self._editor.takes_forms else None,
        )
        updates = Updates(self._update, self.cwd, self.served.path_policy)
        while self._notices:
            updates.notice(self._notices.pop(0))
        task: Any = asyncio.current_task()
        self._prompts.add(task)
        try:
            with self.served.around_prompt():
                envelope = await self.served.runner.submit(agent, input, options, updates)
        finally:
            self._prompts.discard(task)
        error = envelope.error
        meta = {"flue": json_copy(envelope)}
        if error is None:
            return schema.PromptResponse(stop_reason="end_turn", field_meta=meta)
        if error.type not in _STOP_REASONS:
            raise RequestError(FAILED, f"{error.type}: {error.message}", meta)
        if envelope.outcome != "aborted":
            updates.explain(envelope)
        return schema.PromptResponse(stop_reason=_STOP_REASONS[error.type], field_meta=meta)

    def cancel(self) -> None:
        for task in self._prompts:
            if not task.cancelling():  # a second cancel would cut its cleaning up short
                task.cancel()

    async def load(self, *, replay: bool, restore_mode: bool) -> bool:
        """Says whether the store has this conversation. `replay` sends its history to the editor."""
        store = await self.served.runner.store()
        agent, _ = self.served.prepare(self.mode, ())
        if not (conversation := await store.find(agent.name, self.id)):
            return False
        restore_mode &= bool(self.served.modes)
        if not (replay or restore_mode):
            return True
        updates = Updates(self._update, self.cwd, replaying=True)
        values = Values()
        for record in await store.records(conversation):
            values.apply(record)
            if replay:
                updates(record)
        updates.close_calls()
        if restore_mode:
            self.mode = values.state.get(_MODE_STATE, self._default_mode)
        return True

    async def _ask_approval(self, call: ToolCall) -> Answer | None:
        if call.name in self._always_allowed:
            return "once"
        options = [
            schema.PermissionOption(option_id="once", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=f"Allow {call.name} in this session", kind="allow_always"),
            schema.PermissionOption(option_id="no", name="Reject", kind="reject_once"),
        ]
        question = schema.ToolCallUpdate(**describe_call(call, self.cwd, self.served.path_policy), status="pending")
        try:
            outcome = (await self._editor.connection.request_permission(self.id, question, options)).outcome
        except (RequestError, ConnectionError, ValueError):
            return None
        if not isinstance(outcome, schema.AllowedOutcome) or outcome.option_id not in ("once", "always"):
            return "no"
        if outcome.option_id == "always":
            self._always_allowed.add(call.name)
        self._update(schema.ToolCallProgress(tool_call_id=call.id, status="in_progress"))
        return "once"

    async def _ask_question(self, question: str) -> str | None:
        """An MCP server's question, as a form with one line of text."""
        fields = {"answer": {"type": "string", "title": "Answer"}}
        form = schema.ElicitationSchema.model_validate({"type": "object", "properties": fields})
        mode = schema.ElicitationFormSessionMode(session_id=self.id, requested_schema=form)
        try:
            response = await self._editor.connection.create_elicitation(question, mode)
        except (RequestError, ConnectionError, ValueError):
            return None
        if isinstance(response, schema.AcceptElicitationResponse):
            return str(serialize_params(response).get("content", {}).get("answer", ""))
        return DECLINE if isinstance(response, schema.DeclineElicitationResponse) else None

    def _update(self, update: Any) -> None:
        params = {"sessionId": self.id, "update": serialize_params(update)}
        self._editor.transport.post({"method": "session/update", "params": params})
