"""What `flue show` prints: a transcript in each display."""

from collections.abc import Iterator
from typing import Any

import msgspec

from flue._util.redaction import mask
from flue._util.text import one_line, printable
from flue.display import wording
from flue.display.activity import format_seconds, format_usage
from flue.display.json_lines import Write, json_line
from flue.display.outputs import output
from flue.display.record import Node, closing_nodes, nodes_of, record_lines
from flue.display.terminal import defuse
from flue.display.trace import Call, Step, WholeInstructions, describe, returned_text
from flue.display.transcript import Transcript, format_moment
from flue.events import Answered, Instructed, Prompted, Record, Returned, Submitted
from flue.messages import Document, Image, ProviderBlock, Reasoning, UserMessage
from flue.store.catalog import moment

_CALL_MARKS = {"executed": "✓", "failed": "✗", "denied": "⊘", "interrupted": "■", "running": "…", "waiting": "…"}
_STATUS_MARKS = {"completed": "✓", "running": "…", "waiting": "…"}
_BRIEF = 160


def show(transcript: Transcript, display: str, write: Write, *, full: bool = False) -> None:
    last = transcript.exchanges[-1]
    if display == "text":
        write(defuse("".join(f"{line}\n" for line in _lines(transcript, full))))
    elif display == "json":
        write(json_line(_as_json(transcript)))
    elif display == "task":
        output(display, lambda text: write(defuse(text)), transcript.store)(last.ending)
    elif display == "event-stream":
        listener = output(display, write)
        for event in _events(transcript):
            listener(event)
    else:
        nodes = list(_nodes(transcript))
        write(record_lines(transcript.conversation.id, nodes, last.envelope, streaming=display == "record-stream"))


def _events(transcript: Transcript) -> Iterator[Record]:
    instructions = WholeInstructions()
    for exchange in transcript.exchanges:
        for record in exchange.records:
            yield instructions.restore(record) if isinstance(record, Instructed) else record
        if exchange.status != "running":
            yield exchange.ending


def _nodes(transcript: Transcript) -> Iterator[Node]:
    for exchange in transcript.exchanges:
        yield from nodes_of(exchange.steps, with_user=True)
        if exchange.status != "running":
            yield from closing_nodes(exchange.ending, exchange.steps)


def _as_json(transcript: Transcript) -> dict[str, Any]:
    submissions = [
        {
            "input": exchange.submitted.message and exchange.submitted.message.text,
            "model": exchange.model,
            "startedAt": moment(exchange.submitted.at),
            "inherited": exchange.inherited,
            **msgspec.to_builtins(exchange.envelope),
        }
        for exchange in transcript.exchanges
    ]
    more = {"initialData": transcript.conversation.data, "state": transcript.state, "submissions": submissions}
    return {**msgspec.to_builtins(transcript.exchanges[-1].envelope), **more}


def _lines(transcript: Transcript, full: bool) -> Iterator[str]:
    """The marks are those of a run's activity, and every line starts with one."""
    conversation = transcript.conversation
    yield _facts("◆", conversation.agent, conversation.id, conversation.uid)
    for exchange in transcript.exchanges:
        inherited = ["inherited"] if exchange.inherited else []
        yield ""
        yield _facts("─", format_moment(exchange.submitted.at), exchange.model, *inherited)
        for step in exchange.steps:
            yield from _step(step, full)
        if problem := exchange.envelope.error:
            yield from _block("✗", f"{problem.type}: {problem.message}")
            if full and problem.dev:
                yield from _block("┊", problem.dev)
        yield _facts(_STATUS_MARKS.get(exchange.status, "■"), exchange.status, *format_usage(exchange.usage))
    if (last := transcript.exchanges[-1].envelope).pending:
        for call in last.pending:
            yield from _block("…", f"{call.call_id}: {call.tool}({wording.format_values(call.arguments)})", "┊")
        yield _facts("·", f"to go on, run the agent without a message, and with {wording.approval_advice(last)}")


def _step(step: Step, full: bool) -> Iterator[str]:
    match step:
        case Submitted(message=UserMessage() as message):
            yield from _block(">", message.text)
            yield from (f"> [{part.media_type}]" for part in message.parts if isinstance(part, Image))
            yield from (_facts(">", f"[{part.name}]") for part in message.parts if isinstance(part, Document))
        case Prompted() if step.message.status or step.reminder:
            yield from _detail("»", f"{wording.prompt_kind(step)}: {wording.prompt_text(step)}", full, "»")
        case Prompted():
            yield from _block("»", step.message.text)
        case Instructed():
            if full:
                yield from _block("§", step.text)
        case Returned():
            yield from _block("=", returned_text(step))
        case Answered():
            for part in step.message.parts:
                if isinstance(part, Reasoning):
                    yield from _detail("┊", part.text, full)
                elif isinstance(part, ProviderBlock):
                    yield from _detail("○", part.text, full)
            yield from _block("│", step.message.text)
        case Call():
            yield from _call(step, full)
        case _:
            yield from _block("·", describe(step))


def _call(step: Call, full: bool) -> Iterator[str]:
    mark = "◆" if step.is_nested_run else "●"
    yield from _detail(mark, f"{step.call.name}({wording.format_arguments(step.call)})", full)
    if full:
        yield from _block("  ┊", "\n".join(wording.diff_lines(step.call)))
    yield from (f"    {line}" for child in step.children for line in _step(child, full))
    finished = step.finished
    ending: str = step.state
    if finished:
        text = wording.result_summary(finished.result)
        if full:
            text = finished.whole or finished.result.text
        elif len(output := wording.output_lines(finished.result)) > 1:
            last_lines = [one_line(line, _BRIEF // 2 - 10) for line in output[-2:]]
            text = " ⏎ ".join(["…", *last_lines] if len(output) > 2 else last_lines)
        ending = f"{format_seconds(finished.seconds)} · {text}"
    yield from _detail(f"  {_CALL_MARKS[step.state]}", ending, full, "  ┊")
    if full and finished and finished.whole:
        yield "  · the result was cut for the model"
    if full and finished and finished.traceback:
        yield from _block("  ┊", finished.traceback)


def _detail(mark: str, text: str, full: bool, gutter: str = "┊") -> Iterator[str]:
    return _block(mark, text if full else one_line(mask(text), _BRIEF), gutter)


def _block(mark: str, text: str, gutter: str | None = None) -> Iterator[str]:
    """`gutter` marks the lines after the first."""
    for line in printable(mask(text)).splitlines():
        yield f"{mark} {line}".rstrip()
        mark = gutter or mark


def _facts(mark: str, *facts: str) -> str:
    return f"{mark} {' '.join(printable(' · '.join(facts)).splitlines())}"
