"""The running account on stderr: coloured on a terminal, plain in a log."""

import os
import re
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from flue._util.redaction import mask_shown, unfinished
from flue._util.text import one_line, printable, to_json
from flue.envelope import Envelope, Usage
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
from flue.messages import ToolCall

_STYLES = {"bold": 1, "dim": 2, "italic": 3, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
_PLAN_MARKS = {"completed": "[x]", "in_progress": "[>]"}
_INDENT = "    "
_OPEN_ENDED = r"(?:#+(?:vs?o?)?|:/?|://[^\s/]*)\Z"  # may yet become a CI runner's command, or a URL's password


class _Place(NamedTuple):
    """Where an event happened: how many tool calls deep, and in which subagent's task."""

    depth: int = 0
    task: str = ""


class Activity:
    """Every line starts with a mark of ours, so a model's text cannot pass for a CI runner's command."""

    def __init__(self, write: Callable[[str], object], *, colour: bool, width: int = 200, quiet: bool = False) -> None:
        self._out, self._colour, self._width, self._quiet = write, colour, width, quiet
        self._places: dict[str | None, _Place] = {None: _Place()}
        self._open_line: tuple[type, str | None] | None = None
        self._held: dict[str | None, tuple[type, str]] = {}
        self._opened = False

    def __call__(self, event: Event) -> None:
        if self._quiet and not (isinstance(event, Settled) and event.envelope.error):
            return
        match event:
            case TextDelta() | ReasoningDelta():
                self._stream(event)
            case Answered():
                self._end_stream(event.parent)
                self._write(self._break())  # what the user's code prints next gets a line of its own
            case ToolStarted():
                self._start_call(event)
            case ToolFinished():
                self._finish_call(event)
            case Opened():
                self._opened = True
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
                self._note(event, "·", "dim", self._brief(event, "", f"{event.name}: {to_json(event.value).decode()}"))
            case Repaired():
                self._end_stream(event.parent)
                self._note(event, "↻", "yellow", f"the provider rejected earlier {event.dropped}; this went without")
            case Compacted() | HarnessConnected():
                from flue.display.trace import describe

                self._note(event, "·", "dim", describe(event))
            case Planned():
                for step in event.steps:
                    self._note(event, "·", "dim", f"{_PLAN_MARKS.get(step.status, '[ ]')} {step.text}")

    def _start_call(self, event: ToolStarted) -> None:
        call, (depth, task) = event.call, self._place(event.parent)
        if call.name == "task" and (agent := call.input.get("agent")):
            task = self._task_label(_word(mask_shown(str(agent))))
        self._places[call.id] = _Place(depth + 1, task)
        name = _word(call.name)
        arguments = self._brief(event, name, format_arguments(call))
        self._line(event, "●", "cyan", f"{self._paint(name, 'bold')}({arguments})")

    def _task_label(self, agent: str) -> str:
        """Numbered where one agent has several tasks at once."""
        taken = {place.task for place in self._places.values()}
        labels = (f"[{agent}] " if number == 1 else f"[{agent} {number}] " for number in count(1))
        return next(label for label in labels if label not in taken)

    def _finish_call(self, event: ToolFinished) -> None:
        result = event.result
        self._end_stream(result.call_id)
        mark, style = ("⊘", "yellow") if event.denial else ("✗", "red") if result.is_error else ("✓", "green")
        task = self._places.pop(result.call_id, _Place()).task
        head = f"{_word(result.name)} {task if result.name == 'task' else ''}{format_seconds(event.seconds)} · "
        self._line(event, f"  {mark}", style, self._paint(head + self._brief(event, head, result.text), "dim"))

    def _stream(self, delta: TextDelta | ReasoningDelta) -> None:
        kind, parent = type(delta), delta.parent
        if parent in self._held and self._held[parent][0] is not kind:
            self._end_stream(parent)
        _, held = self._held.get(parent, (kind, ""))
        text = mask_shown(held + delta.text)
        open_end = re.search(_OPEN_ENDED, text[-1300:])
        ready = text.removesuffix(max(unfinished(text), open_end[0] if open_end else "", key=len))
        if parent:  # subagents run side by side, so they show whole lines only
            ready = ready[: ready.rfind("\n") + 1]
        self._held[parent] = kind, text.removeprefix(ready)
        self._write_text(kind, parent, ready)

    def _end_stream(self, parent: str | None) -> None:
        kind, held = self._held.pop(parent, (TextDelta, ""))
        self._write_text(kind, parent, held)

    def _write_text(self, kind: type, parent: str | None, text: str) -> None:
        if not (text := printable(text)):
            return
        gutter = self._margin(parent, "│" if kind is TextDelta else "┊", "dim")
        start = "" if self._open_line == (kind, parent) else self._break() + gutter
        body = text.removesuffix("\n")
        self._open_line = (kind, parent) if body == text else None
        lines = body.split("\n")
        if kind is ReasoningDelta:
            lines = [self._paint(line, "dim", "italic") for line in lines]
        self._write(start + f"\n{gutter}".join(lines) + text[len(body) :])

    def _close(self, event: Settled, envelope: Envelope) -> None:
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
        self._line(event, mark, style, self._paint(printable(mask_shown(text)).replace("\n", " "), style))

    def _line(self, event: Event, mark: str, style: str, text: str) -> None:
        self._write(f"{self._break()}{self._margin(event.parent, mark, style)}{text}\n")

    def _write(self, text: str) -> None:
        # GitHub's and Azure's runners find these commands anywhere in a line.
        self._out(text.replace("##[", "## [").replace("##vso[", "## vso["))

    def _break(self) -> str:
        was_open, self._open_line = self._open_line, None
        return "\n" if was_open else ""

    def _place(self, parent: str | None) -> _Place:
        return self._places.get(parent, _Place(1))

    def _margin(self, parent: str | None, mark: str, style: str) -> str:
        depth, task = self._place(parent)
        return f"{_INDENT * depth}{self._paint(mark, style)} {self._paint(task, 'magenta')}"

    def _facts(self, *facts: str) -> str:
        return self._paint("".join(f" · {printable(fact)}".replace("\n", " ") for fact in facts), "dim")

    def _brief(self, event: Event, head: str, text: str) -> str:
        """As much of `text` as fits on the line after `head`."""
        depth, task = self._place(event.parent)
        room = self._width - len(f"{_INDENT * depth}  ✓ {task}{head}()")
        return one_line(printable(mask_shown(text[:8192])), max(room, 20))

    def _paint(self, text: str, *styles: str) -> str:
        if not (self._colour and text):
            return text
        codes = ";".join(str(_STYLES[style]) for style in styles)
        return f"\x1b[{codes}m{text}\x1b[0m"


def format_arguments(call: ToolCall) -> str:
    try:
        return ", ".join(f"{name}={to_json(value).decode()}" for name, value in call.parse().items())
    except ValueError:
        return call.arguments


def format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 120 else f"{minutes // 60} h {minutes % 60} min"


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${max(cost, 0.0001):.4f}" if 0 < cost < 1 else f"${cost:.2f}"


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
