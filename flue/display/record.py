"""The displays `record` and `record-stream`: a run as a list of nodes, in the shapes of the Zulu CLI."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from flue._util.redaction import mask_shown
from flue._util.text import digest
from flue.display.json_lines import Write, json_line
from flue.display.trace import Call, Step, Trace, returned_text
from flue.envelope import Envelope
from flue.events import Answered, Event, Opened, Prompted, Returned, Settled, Submitted
from flue.messages import Reasoning

Node = dict[str, Any]


class RecordDisplay:
    def __init__(self, write: Write, *, streaming: bool) -> None:
        self._write = write
        self._streaming = streaming
        self._trace = Trace()
        self._id: str | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Opened):
            self._id = self._id or event.id
        elif isinstance(event, Settled):
            self._close(event)
        elif (step := self._trace.apply(event)) and self._streaming:
            self._write(record_lines(self._id, list(nodes_of([step])), streaming=True))

    def _close(self, settled: Settled) -> None:
        envelope = settled.envelope
        steps = self._trace.steps
        unwritten = [step for step in steps if not self._streaming or (isinstance(step, Call) and not step.finished)]
        nodes = [*nodes_of(unwritten), *closing_nodes(settled, steps)]
        self._write(record_lines(envelope.id or self._id, nodes, envelope, streaming=self._streaming))


def record_lines(id: str | None, nodes: list[Node], envelope: Envelope | None = None, *, streaming: bool) -> str:
    """After a failure the last line is also the envelope, so that a reader of any JSON display finds one there."""
    groups = [[node] for node in nodes] if streaming else [nodes]
    lines: list[dict[str, Any]] = [{"conversationId": id, "messages": group} for group in groups]
    if envelope and envelope.error:
        lines[-1] |= msgspec.to_builtins(envelope)
    return "".join(map(json_line, lines))


def nodes_of(steps: Iterable[Step], *, with_user: bool = False) -> Iterator[Node]:
    for step in steps:
        if isinstance(step, Call):
            yield _tool(step, with_user)
        elif isinstance(step, Answered):
            thoughts = "\n\n".join(part.text for part in step.message.parts if isinstance(part, Reasoning))
            for type, text in (("REASON", thoughts), ("TEXT", step.message.text)):
                if text.strip():
                    yield _text(type, text, step, step.seconds) | {"end": step.stop == "end"}
        elif isinstance(step, Returned):
            yield _text("TEXT", returned_text(step), step)
        elif with_user and isinstance(step, Submitted | Prompted) and step.message and not step.message.status:
            yield _text("USER", step.message.text, step)


def closing_nodes(settled: Settled, steps: Iterable[Step]) -> Iterator[Node]:
    if problem := settled.envelope.error:
        yield _text("EXCEPTION", problem.message, settled) | {"errorType": problem.type}
    elif not any(isinstance(step, Answered | Call | Returned) for step in steps):  # a key whose work was done before
        yield _text("TEXT", settled.envelope.reply, settled)


def _text(type: str, text: str, event: Event, seconds: float = 0.0) -> Node:
    head = {"id": f"node_{digest([type, event.at, event.parent])[:16]}", "type": type, "end": True}
    return head | {"content": mask_shown(text)} | _times(event.at - seconds, event.at)


def _tool(step: Call, with_user: bool) -> Node:
    result = step.finished and step.finished.result
    return {
        "id": step.call.id,
        "type": "TOOL",
        "end": result is not None,
        "toolName": step.call.name,
        "params": replace(step.call, arguments=mask_shown(step.call.arguments)).input,
        "toolState": step.state,
        "result": {"content": result.text, "isError": result.is_error} if result else {},
        "children": list(nodes_of(step.children, with_user=with_user)),
    } | _times(step.start, step.end)


def _times(start: float, end: float) -> Node:
    return {"startTime": round(start * 1000), "lastModifiedTime": round(end * 1000)}
