"""What `flue show` prints: a transcript in each display."""

from collections.abc import Iterator
from typing import Any

import msgspec

from flue.display.activity import format_arguments, format_seconds, format_usage
from flue.display.outputs import Write, json_line, output
from flue.display.record import Node, Nodes, record_lines
from flue.display.trace import Call, Step
from flue.display.transcript import Exchange, Transcript, describe, unsettled_envelope
from flue.envelope import Result
from flue.events import Answered, Prompted, Settled, Submitted
from flue.masking import Masker
from flue.messages import Image, Reasoning, UserMessage
from flue.store.catalog import moment
from flue.text import one_line, printable

_CALL_MARKS = {"executed": "✓", "failed": "✗", "denied": "⊘", "interrupted": "■", "running": "…"}
_STATUS_MARKS = {"completed": "✓", "running": "…"}
_BRIEF = 160


def show(transcript: Transcript, display: str, write: Write, *, full: bool = False) -> None:
    last = _envelope(transcript, transcript.exchanges[-1])
    if display == "text":
        write("".join(f"{line}\n" for line in _Text(full).lines(transcript)))
    elif display == "json":
        write(json_line(_as_json(transcript, last)))
    elif display == "task":
        output(display, write, transcript.store)(Settled(last))
    elif display == "event-stream":
        listener = output(display, write)
        for exchange in transcript.exchanges:
            for record in filter(None, [*exchange.records, exchange.settled]):
                listener(record)
    else:
        nodes = [node for exchange in transcript.exchanges for node in _nodes(exchange)]
        write(record_lines(transcript.conversation.id, nodes, last, streaming=display == "record-stream"))


def _envelope(transcript: Transcript, exchange: Exchange) -> Result:
    return exchange.settled.envelope if exchange.settled else unsettled_envelope(transcript.conversation, exchange)


def _nodes(exchange: Exchange) -> Iterator[Node]:
    nodes = Nodes(with_user=True, running=not exchange.settled)
    yield from nodes.of(exchange.steps)
    if exchange.settled:
        yield from nodes.closing(exchange.settled, exchange.steps)


def _as_json(transcript: Transcript, last: Result) -> dict[str, Any]:
    submissions = [
        {
            "input": exchange.submitted.message and exchange.submitted.message.text,
            "model": exchange.model,
            "startedAt": moment(exchange.submitted.at),
            "inherited": exchange.inherited,
            **msgspec.to_builtins(_envelope(transcript, exchange)),
        }
        for exchange in transcript.exchanges
    ]
    more = {"initialData": transcript.conversation.data, "state": transcript.state, "submissions": submissions}
    return {**msgspec.to_builtins(last), **more}


class _Text:
    """The marks are those of a run's activity, and every line starts with one."""

    def __init__(self, full: bool) -> None:
        self._full, self._mask = full, Masker()

    def lines(self, transcript: Transcript) -> Iterator[str]:
        conversation = transcript.conversation
        yield self._facts("◆", conversation.agent, conversation.id, conversation.uid)
        for exchange in transcript.exchanges:
            began, inherited = moment(exchange.submitted.at), ["inherited"] * exchange.inherited
            yield ""
            yield self._facts("─", f"{began:%Y-%m-%d %H:%M:%S} UTC", exchange.model, *inherited)
            for step in exchange.steps:
                yield from self._step(step, exchange.status == "running")
            if problem := exchange.problem:
                yield from self._block("✗", f"{problem.type}: {problem.message}")
                yield from self._block("┊", problem.dev or "") if self._full else ()
            yield self._facts(_STATUS_MARKS.get(exchange.status, "■"), exchange.status, *format_usage(exchange.usage))

    def _step(self, step: Step, running: bool) -> Iterator[str]:
        match step:
            case Submitted(message=None):
                yield "· the unfinished key was taken up again"
            case Submitted(message=UserMessage() as message) | Prompted(message=message):
                yield from self._block(">" if isinstance(step, Submitted) else "»", message.text)
                yield from (f"> [{part.media_type}]" for part in message.parts if isinstance(part, Image))
            case Answered(message=answer):
                for part in answer.parts:
                    yield from self._detail("┊", part.text) if isinstance(part, Reasoning) else ()
                yield from self._block("│", answer.text)
            case Call():
                yield from self._call(step, running)
            case _ if not isinstance(step, Submitted):
                yield from self._block("·", describe(step))

    def _call(self, step: Call, running: bool) -> Iterator[str]:
        yield from self._detail("●", f"{step.call.name}({format_arguments(step.call)})")
        yield from (f"    {line}" for child in step.children for line in self._step(child, running))
        state = step.state(running)
        ending = f"{format_seconds(step.finished.seconds)} · {step.finished.result.text}" if step.finished else state
        yield from self._detail(f"  {_CALL_MARKS[state]}", ending, "  ┊")

    def _detail(self, mark: str, text: str, gutter: str = "┊") -> Iterator[str]:
        return self._block(mark, text if self._full else one_line(self._mask(text), _BRIEF), gutter)

    def _block(self, mark: str, text: str, gutter: str | None = None) -> Iterator[str]:
        for number, line in enumerate(printable(self._mask(text)).splitlines()):
            yield f"{(number and gutter) or mark} {line}".rstrip()

    def _facts(self, mark: str, *facts: str) -> str:
        return f"{mark} {' '.join(printable(' · '.join(facts)).splitlines())}"
