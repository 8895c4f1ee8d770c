"""One conversation in an editor: its prompts, its permission requests and its history."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

from acp import RequestError, schema
from acp.agent.connection import AgentSideConnection
from acp.utils import serialize_params
from msgspec import UNSET, Struct
from msgspec.structs import replace

from flue._util.text import json_copy
from flue.acp.server.content import describe
from flue.acp.server.requests import job_from
from flue.acp.server.updates import Updates
from flue.acp.server.wire import Wire
from flue.authoring.agent import Agent
from flue.authoring.mcp_connection import McpConnection
from flue.messages import ToolCall
from flue.runner.runner import Runner
from flue.runtime.options import RunOptions
from flue.runtime.policy import Answer
from flue.runtime.values import Values
from flue.workspace.sandboxes.policy import PathPolicy

_MODE = "editor_mode"
_STOP_REASONS: dict[str, Literal["cancelled", "max_tokens", "max_turn_requests", "refusal"]] = {
    "submission_aborted": "cancelled",
    "output_truncated": "max_tokens",
    "limit_exceeded": "max_turn_requests",
    "refused": "refusal",
}


class Served(Struct, frozen=True):
    """What a session in some folder works with."""

    prepare: Callable[[str, Sequence[McpConnection]], tuple[Agent, RunOptions]]
    """Gives the agent for a mode and the editor's MCP servers."""
    runner: Runner
    modes: Mapping[str, str] = {}
    """Their descriptions, the default first."""
    notices: Sequence[str] = ()
    data: Any = UNSET
    around_prompt: Callable[[], AbstractContextManager[object]] = nullcontext
    path_policy: PathPolicy | None = None
    """That of the agent's sandbox, where it is known beforehand."""


class Session:
    def __init__(self, id: str, cwd: Path, served: Served, editor: AgentSideConnection, wire: Wire) -> None:
        self.id, self.cwd, self.served = id, cwd, served
        self._default_mode = next(iter(served.modes), "")
        self.mode = self._default_mode
        self.connections: list[McpConnection] = []
        self._editor, self._wire = editor, wire
        self._notices = list(served.notices)
        self._always: set[str] = set()
        self._prompts: set[asyncio.Task[Any]] = set()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        job, updates = (
            job_from(blocks, self.id, self.served.data),
            Updates(self._update, self.cwd, self.served.path_policy),
        )
        agent, options = self.served.prepare(self.mode, self.connections)
        if self.served.modes:
            # Save the mode, so that a read-only session stays read-only when it is resumed.
            job = replace(job, state={_MODE: self.mode})
        options = replace(options, policy=replace(options.policy, ask=self._ask))
        while self._notices:
            updates.notice(self._notices.pop(0))
        task: Any = asyncio.current_task()
        self._prompts.add(task)
        try:
            with self.served.around_prompt():
                envelope = await self.served.runner.submit(agent, job, options, updates)
        finally:
            self._prompts.discard(task)
        error, meta = envelope.error, {"flue": json_copy(envelope)}
        if error is None:
            return schema.PromptResponse(stop_reason="end_turn", field_meta=meta)
        if error.type not in _STOP_REASONS:
            raise RequestError(-32603, f"{error.type}: {error.message}", meta)
        if envelope.outcome != "aborted":
            updates.explain(envelope)
        return schema.PromptResponse(stop_reason=_STOP_REASONS[error.type], field_meta=meta)

    def cancel(self) -> None:
        for task in self._prompts:
            if not task.cancelling():  # a second cancel would cut its cleaning up short
                task.cancel()

    async def recall(self, *, replay: bool, restore_mode: bool) -> bool:
        """Whether the store has this conversation."""
        store, (agent, _) = await self.served.runner.store(), self.served.prepare(self.mode, ())
        if not (conversation := await store.find(agent.name, self.id)):
            return False
        restore_mode &= bool(self.served.modes)
        if not (replay or restore_mode):
            return True
        updates, values = Updates(self._update, self.cwd, replaying=True), Values()
        for record in await store.records(conversation):
            values.apply(record)
            if replay:
                updates(record)
        updates.close_calls()
        if restore_mode:
            self.mode = values.state.get(_MODE, self._default_mode)
        return True

    async def _ask(self, call: ToolCall) -> Answer | None:
        if call.name in self._always:
            return "once"
        options = [
            schema.PermissionOption(option_id="once", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=f"Allow {call.name} in this session", kind="allow_always"),
            schema.PermissionOption(option_id="no", name="Reject", kind="reject_once"),
        ]
        question = schema.ToolCallUpdate(**describe(call, self.cwd, self.served.path_policy), status="pending")
        try:
            outcome = (await self._editor.request_permission(self.id, question, options)).outcome
        except (RequestError, ConnectionError, ValueError):
            return None
        if not isinstance(outcome, schema.AllowedOutcome) or outcome.option_id not in ("once", "always"):
            return "no"
        if outcome.option_id == "always":
            self._always.add(call.name)
        self._update(schema.ToolCallProgress(tool_call_id=call.id, status="in_progress"))
        return "once"

    def _update(self, update: Any) -> None:
        params = {"sessionId": self.id, "update": serialize_params(update)}
        self._wire.post({"method": "session/update", "params": params})
