"""Events as ACP session updates, live or replayed from the store."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from acp import schema
from msgspec import UNSET

from flue import events
from flue._util.text import to_json
from flue.acp.server.content import block, call_content, describe
from flue.envelope import Envelope
from flue.messages import Text, ToolCall
from flue.workspace.sandboxes.policy import PathPolicy


class Updates:
    """A listener. When `replaying`, it shows from the records what would have been shown as it happened."""

    def __init__(
        self,
        send: Callable[[Any], object],
        cwd: Path,
        path_policy: PathPolicy | None = None,
        *,
        replaying: bool = False,
    ) -> None:
        self._send, self._cwd, self._path_policy, self._replaying = send, cwd, path_policy, replaying
        self._open: dict[str, list[Any]] = {}
        """The diffs of each call that has no result yet."""
        self._streaming = self._spoke = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(parent=None):
                self._stream(event.text)
            case events.ReasoningDelta(parent=None):
                self._think(event.text)
            case events.Submitted(message=message) if self._replaying and message:
                for part in message.parts:
                    self._send(schema.UserMessageChunk(content=block(part)))
            case events.Answered():
                self._answered(event)
            case events.ToolStarted():
                self._start(event.call)
            case events.ToolFinished():
                self._finish(event)
            case events.Planned():
                self._plan(event.steps)
            case events.Retrying(parent=None) if self._streaming:  # ACP cannot take back what was sent
                self._remark(f"[The text above is void: {event.reason}. Asking {event.model} again.]")
            case events.Retrying():
                self.notice(f"{event.reason}. Asking {event.model} again in {event.delay:.0f} s.")
            case events.Logged(parent=str(call_id)) if call_id in self._open:
                self._send(schema.ToolCallProgress(tool_call_id=call_id, content=[call_content(Text(event.text))]))
            case events.Logged():
                self.notice(event.text)
            case events.Waiting():
                self.notice("Waiting for another run of this conversation to end.")
            case events.Settled():
                self._settle(event.envelope)

    def notice(self, text: str) -> None:
        """As a thought, which every editor shows, and apart from the reply."""
        self._think(f"flue: {text}\n\n")

    def explain(self, envelope: Envelope) -> None:
        if envelope.error:
            self._remark(f"[{envelope.error.type}: {envelope.error.message}]")

    def _stream(self, text: str) -> None:
        gap = "\n\n" if self._spoke and not self._streaming else ""  # or two turns would run together
        self._send(schema.AgentMessageChunk(content=block(Text(gap + text))))
        self._streaming = self._spoke = True

    def _remark(self, text: str) -> None:
        self._streaming = False
        self._stream(text)
        self._streaming = False

    def _think(self, text: str) -> None:
        self._send(schema.AgentThoughtChunk(content=block(Text(text))))

    def _answered(self, event: events.Answered) -> None:
        if self._replaying:
            self._replay(event)
        if event.parent is None:
            self._streaming = False

    def _replay(self, event: events.Answered) -> None:
        for part in event.message.parts:
            if isinstance(part, ToolCall):
                self._start(part)
            elif part.text and event.parent is None:
                show = self._stream if isinstance(part, Text) else self._think
                show(part.text)

    def _start(self, call: ToolCall) -> None:
        if call.id not in self._open:
            fields = describe(call, self._cwd, self._path_policy)
            self._open[call.id], self._spoke = fields["content"] or [], False
            self._send(schema.ToolCallStart(**fields, status="in_progress"))

    def _finish(self, event: events.ToolFinished) -> None:
        result = event.result
        if (diffs := self._open.pop(result.call_id, None)) is None:
            return  # left over from an earlier prompt, at whose end it was shown as failed
        changes = [] if result.is_error else diffs
        content = [*changes, call_content(Text(result.text)), *map(call_content, result.images)]
        status: Any = "failed" if result.is_error else "completed"
        self._send(schema.ToolCallProgress(tool_call_id=result.call_id, status=status, content=content))

    def _plan(self, steps: list[events.PlanStep]) -> None:
        def entry(step: events.PlanStep) -> schema.PlanEntry:
            status: Any = step.status if step.status in ("in_progress", "completed") else "pending"
            return schema.PlanEntry(content=step.text, priority="medium", status=status)

        self._send(schema.AgentPlanUpdate(entries=[entry(step) for step in steps]))

    def _settle(self, envelope: Envelope) -> None:
        self.close_calls()
        if envelope.result is not UNSET:
            self._remark(f"```json\n{to_json(envelope.result).decode()}\n```")
        if self._replaying:
            self.explain(envelope)
            self._streaming = self._spoke = False

    def close_calls(self) -> None:
        for call_id in self._open:
            content = [call_content(Text("Interrupted, effects unknown."))]
            self._send(schema.ToolCallProgress(tool_call_id=call_id, status="failed", content=content))
        self._open.clear()
