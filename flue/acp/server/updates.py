"""Events as ACP session updates, live or replayed from the store."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from acp import schema
from msgspec import UNSET

from flue import events
from flue._util.text import to_json
from flue.acp.server.content import call_content, content_block, describe_call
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
        self._send = send
        self._cwd = cwd
        self._path_policy = path_policy
        self._replaying = replaying
        self._open_calls: dict[str, list[Any]] = {}
        """Maps each call or nested run that has no result yet to its diffs."""
        self._deferred: set[str] = set()
        self._streaming = False
        """Whether the next text continues the last."""
        self._follows_text = False
        """Whether the last thing shown is text, and not a call."""
        self._paragraphs: list[list[str]] = []
        """The text shown for the current message, in the pieces that were sent."""

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(parent=None):
                self._send_text(event.text)
            case events.ReasoningDelta(parent=None):
                self._send_thought(event.text)
            case events.Submitted(message=message) if self._replaying and message:
                for part in message.parts:
                    self._send(schema.UserMessageChunk(content=content_block(part)))
            case events.Answered():
                self._answered(event)
            case events.ToolStarted():
                self._start(event.call)
            case events.ToolFinished():
                self._finish(event)
            case events.Deferred():
                self._deferred.add(event.call.id)
            case events.Resumed():
                self._deferred.discard(event.call_id)
            case events.NestedStarted():
                self._start_nested(event)
            case events.NestedFinished():
                self._finish_nested(event)
            case events.Planned():
                self._plan(event.steps)
            case events.Retrying(parent=None) if self._streaming:  # ACP cannot take back what was sent
                self._send_paragraph(f"[The text above is void: {event.reason}. Asking {event.model} again.]")
            case events.Retrying():
                self.notice(f"{event.reason}. Asking {event.model} again in {event.delay:.0f} s.")
            case events.Logged(parent=str(call_id)) if call_id in self._open_calls:
                self._send(schema.ToolCallProgress(tool_call_id=call_id, content=[call_content(Text(event.text))]))
            case events.Logged():
                self.notice(event.text)
            case events.Waiting():
                self.notice("Waiting for another run of this conversation to end.")
            case events.Settled():
                self._settle(event.envelope)

    def notice(self, text: str) -> None:
        """Sent as a thought, which every editor shows apart from the reply."""
        self._send_thought(f"flue: {text}\n\n")

    def explain(self, envelope: Envelope) -> None:
        if envelope.error:
            self._send_paragraph(f"[{envelope.error.type}: {envelope.error.message}]")

    def _send_text(self, text: str) -> None:
        gap = "\n\n" if self._follows_text and not self._streaming else ""  # or two turns would run together
        self._send(schema.AgentMessageChunk(content=content_block(Text(gap + text))))
        if not self._streaming:
            self._paragraphs.append([])
        self._paragraphs[-1].append(text)
        self._streaming = True
        self._follows_text = True

    def _send_paragraph(self, text: str) -> None:
        self._streaming = False
        self._send_text(text)
        self._streaming = False

    def _send_thought(self, text: str) -> None:
        self._send(schema.AgentThoughtChunk(content=content_block(Text(text))))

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
                show = self._send_text if isinstance(part, Text) else self._send_thought
                show(part.text)

    def _start(self, call: ToolCall) -> None:
        if call.id not in self._open_calls:
            fields = describe_call(call, self._cwd, self._path_policy)
            self._open_calls[call.id] = fields["content"] or []
            self._follows_text = False
            self._send(schema.ToolCallStart(**fields, status="in_progress"))

    def _finish(self, event: events.ToolFinished) -> None:
        result = event.result
        if (diffs := self._open_calls.pop(result.call_id, None)) is None:
            return  # left over from an earlier prompt, at whose end it was shown as failed
        changes = [] if result.is_error else diffs
        content = [*changes, call_content(Text(result.text)), *map(call_content, result.images)]
        status: Any = "failed" if result.is_error else "completed"
        self._send(schema.ToolCallProgress(tool_call_id=result.call_id, status=status, content=content))

    def _start_nested(self, event: events.NestedStarted) -> None:
        """ACP has no nested runs, so each is shown as a call."""
        self._open_calls[event.id] = []
        self._follows_text = False
        title = f"{event.agent}: {event.message}"
        self._send(schema.ToolCallStart(tool_call_id=event.id, title=title, kind="other", status="in_progress"))

    def _finish_nested(self, event: events.NestedFinished) -> None:
        self._open_calls.pop(event.id, None)
        envelope = event.envelope
        text = envelope.reply if envelope.result is UNSET else to_json(envelope.result).decode()
        if envelope.error:
            self._end_call(event.id, "failed", f"{envelope.error.type}: {envelope.error.message}")
        else:
            self._end_call(event.id, "completed", text)

    def _end_call(self, call_id: str, status: Literal["completed", "failed"], text: str) -> None:
        self._send(schema.ToolCallProgress(tool_call_id=call_id, status=status, content=[call_content(Text(text))]))

    def _plan(self, steps: list[events.PlanStep]) -> None:
        def entry(step: events.PlanStep) -> schema.PlanEntry:
            status: Any = step.status if step.status in ("in_progress", "completed") else "pending"
            return schema.PlanEntry(content=step.text, priority="medium", status=status)

        self._send(schema.AgentPlanUpdate(entries=[entry(step) for step in steps]))

    def _settle(self, envelope: Envelope) -> None:
        self.close_calls()
        if envelope.result is not UNSET:
            self._send_paragraph(f"```json\n{to_json(envelope.result).decode()}\n```")
        elif not envelope.error and not self._has_shown(envelope.reply):
            self._send_paragraph(envelope.reply)  # it came from a workflow, a terminal tool or a hook
        if self._replaying:
            self.explain(envelope)
            self._streaming = False
            self._follows_text = False
            self._paragraphs = []

    def _has_shown(self, reply: str) -> bool:
        reply = reply.strip()
        return not reply or any("".join(pieces).rstrip().endswith(reply) for pieces in self._paragraphs)

    def close_calls(self) -> None:
        for call_id in self._open_calls:
            text = "Not run: nobody approved it." if call_id in self._deferred else "Interrupted, effects unknown."
            self._end_call(call_id, "failed", text)
        self._open_calls.clear()
