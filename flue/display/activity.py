"""The running account on stderr: coloured on a terminal, plain in a log."""

import os
from collections.abc import Callable

from flue.envelope import Result, Usage
from flue.events import (
    Answered,
    Compacted,
    DataWritten,
    Event,
    HarnessConnected,
    Logged,
    Opened,
    Planned,
    ReasoningDelta,
    Repaired,
    Retrying,
    Settled,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Waiting,
)
from flue.masking import Masker
from flue.messages import ToolCall
from flue.text import one_line, printable, to_json

_STYLES = {"bold": 1, "dim": 2, "italic": 3, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
_PLAN_MARKS = {"completed": "[x]", "in_progress": "[>]"}


class Activity:
    """Every line starts with a mark of ours, so a model's text cannot pass for a CI runner's command."""

    def __init__(self, write: Callable[[str], object], *, colour: bool, width: int = 200, quiet: bool = False) -> None:
        self._write, self._colour, self._width, self._quiet = write, colour, width, quiet
        self._depths: dict[str | None, int] = {None: 0}
        self._open_line: tuple[type, str | None] | None = None
        self._held: dict[str | None, str] = {}
        self._mask = Masker()
        self._opened = False

    def __call__(self, event: Event) -> None:
        if self._quiet and not (isinstance(event, Settled) and event.envelope.error):
            return
        match event:
            case TextDelta() | ReasoningDelta():
                self._stream(event)
            case Answered():
                self._end_stream(event.parent)
            case ToolStarted(call=call):
                self._depths[call.id] = self._depths.get(event.parent, 0) + 1
                arguments = self._brief(format_arguments(call), len(call.name) + 6 + 2 * self._depths[call.id])
                self._line(event, "●", "cyan", f"{self._paint(_word(call.name), 'bold')}({arguments})")
            case ToolFinished(result=result):
                mark, style = ("⊘", "yellow") if event.denial else ("✗", "red") if result.is_error else ("✓", "green")
                head = f"{_word(result.name)} {format_seconds(event.seconds)} · "
                text = self._brief(result.text, len(head) + 6 + 2 * self._depths.pop(result.call_id, 0))
                self._line(event, f"  {mark}", style, self._paint(head, "dim") + self._paint(text, "dim"))
            case Opened():
                self._mask, self._opened = Masker(), True  # by now .env has been loaded
                facts = (event.id, "new" if event.created else "continuing", event.model, _short_path(event.store))
                self._line(event, "◆", "magenta", self._paint(_word(event.agent), "bold") + self._facts(*facts))
            case Settled(envelope=envelope):
                self._close(event, envelope)
            case Retrying():
                self._end_stream(event.parent)
                plan = f"retrying in {event.delay:.1f} s" if event.delay else f"retrying with {event.model}"
                self._note(event, "↻", "yellow", f"{plan}: {event.reason}")
            case Waiting():
                self._note(event, "…", "yellow", f"waiting for another run on conversation {event.id} to finish")
            case Logged():
                for line in event.text.splitlines():
                    self._note(event, "·", "dim", line)
            case DataWritten():
                self._note(event, "·", "dim", self._brief(f"{event.name}: {to_json(event.value).decode()}", 4))
            case Compacted():
                self._note(event, "·", "dim", "compacted: older turns gave way to a summary")
            case Repaired():
                self._note(event, "↻", "yellow", f"the provider rejected earlier {event.dropped}; retrying without")
            case HarnessConnected(harness=harness):
                self._note(event, "·", "dim", f"{harness.id} {harness.version or ''} · session {harness.session_id}")
            case Planned():
                for step in event.steps:
                    self._note(event, "·", "dim", f"{_PLAN_MARKS.get(step.status, '[ ]')} {step.text}")

    def _stream(self, delta: TextDelta | ReasoningDelta) -> None:
        text, parent = self._held.pop(delta.parent, "") + delta.text, delta.parent
        if parent:  # subagents run side by side, so they show whole lines only
            text, newline, self._held[parent] = text.rpartition("\n")
            text += newline
        text = self._mask(text)
        if not parent and (held := self._start_of_secret(text)):
            text, self._held[parent] = text[: -len(held)], held
        self._write_text(type(delta), parent, text)

    def _start_of_secret(self, text: str) -> str:
        """The end of `text`, if the next delta could make a secret of it."""
        ends = (text[-size:] for secret in self._mask.secrets for size in range(len(secret), 3, -1))
        return next((end for end in ends if len(end) > 3 and any(s.startswith(end) for s in self._mask.secrets)), "")

    def _end_stream(self, parent: str | None) -> None:
        kind = self._open_line[0] if self._open_line else TextDelta
        self._write_text(kind, parent, self._mask(self._held.pop(parent, "")))

    def _write_text(self, kind: type, parent: str | None, text: str) -> None:
        if not (text := printable(text)):
            return
        gutter = self._indent(parent) + self._paint("│ " if kind is TextDelta else "┊ ", "dim")
        start = "" if self._open_line == (kind, parent) else self._break() + gutter
        body = text.removesuffix("\n")
        self._open_line = (kind, parent) if body == text else None
        lines = body.split("\n")
        if kind is ReasoningDelta:
            lines = [self._paint(line, "dim", "italic") for line in lines]
        self._write(start + f"\n{gutter}".join(lines) + text[len(body) :])

    def _close(self, event: Settled, envelope: Result) -> None:
        self._end_stream(None)
        if problem := envelope.error:
            if problem.dev and not self._quiet:
                for line in problem.dev.splitlines():
                    self._note(event, "┊", "dim", line)
            first, *rest = printable(problem.message).splitlines() or [""]
            self._line(event, "✗", "red", f"{self._paint(problem.type, 'bold', 'red')}: {first}")
            for line in rest:
                self._line(event, "┊", "dim", line)
        if envelope.usage and not self._quiet:
            mark, style = ("■", "red") if problem else ("✓", "green")
            denied = [f"{len(envelope.denied)} denied"] if envelope.denied else []
            stored = [] if self._opened else ["the stored outcome of this key"]
            facts = self._facts(envelope.id or "", *format_usage(envelope.usage), *denied, *stored)
            self._line(event, mark, style, self._paint(envelope.outcome, "bold", style) + facts)

    def _note(self, event: Event, mark: str, style: str, text: str) -> None:
        self._line(event, mark, style, self._paint(printable(self._mask(text)).replace("\n", " "), style))

    def _line(self, event: Event, mark: str, style: str, text: str) -> None:
        self._write(f"{self._break()}{self._indent(event.parent)}{self._paint(mark, style)} {text}\n")

    def _break(self) -> str:
        was_open, self._open_line = self._open_line, None
        return "\n" if was_open else ""

    def _indent(self, parent: str | None) -> str:
        return "    " * self._depths.get(parent, 1)

    def _facts(self, *facts: str) -> str:
        return self._paint("".join(f" · {printable(fact)}".replace("\n", " ") for fact in facts), "dim")

    def _brief(self, text: str, used: int) -> str:
        return one_line(printable(self._mask(text[:8192])), max(self._width - used, 20))

    def _paint(self, text: str, *styles: str) -> str:
        return (
            f"\x1b[{';'.join(str(_STYLES[style]) for style in styles)}m{text}\x1b[0m" if self._colour and text else text
        )


def format_arguments(call: ToolCall) -> str:
    try:
        return ", ".join(f"{name}={to_json(value).decode()}" for name, value in call.parse().items())
    except ValueError:
        return call.arguments


def format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60:.0f} s"


def format_cost(cost: float | None) -> str:
    return "cost unknown" if cost is None else f"${cost:.2f}" if cost >= 1 or not cost else f"${max(cost, 0.0001):.4f}"


def format_usage(usage: Usage) -> list[str]:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    tokens = f"{usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out tokens"
    return [tokens, format_cost(usage.cost), format_seconds(usage.seconds)]


def _word(name: str) -> str:
    return one_line(printable(name), 80)


def _short_path(location: str) -> str:
    if location == ":memory:":
        return "not stored"
    return min(location, os.path.relpath(location), key=len) if os.path.isabs(location) else location
