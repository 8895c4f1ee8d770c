"""The running account on stderr: coloured and wrapped on a terminal, plain in a log."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

from flue._util.redaction import mask_shown, unfinished
from flue._util.text import printable, to_json
from flue.display import wording
from flue.display.terminal import Wrapper, brief, columns, cut, defuse, pack
from flue.envelope import Envelope, Usage
from flue.events import (
    Answered,
    Compacted,
    DataWritten,
    Deferred,
    Event,
    HarnessConnected,
    Logged,
    NestedFinished,
    NestedStarted,
    Opened,
    Planned,
    Prompted,
    ReasoningDelta,
    Repaired,
    Retrying,
    Settled,
    TextDelta,
    ToolFinished,
    ToolStarted,
    Waiting,
    Withdrawn,
)
from flue.messages import ToolCall

_STYLES = {"bold": 1, "dim": 2, "italic": 3, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}
_DIFF_STYLES = {"+": "green", "-": "red"}
_PLAN_MARKS = {"completed": "[x]", "in_progress": "[>]"}
_INDENT = "    "
_LOG_WIDTH = 200
_NARROWEST = 20
_DIFF_LINES = 20
_OUTPUT_LINES = 5
# The end of a piece of text that may yet become a CI runner's command, or a URL's password.
_OPEN_ENDED = r"(?:#+(?:vs?o?)?|:/?|://[^\s/]*)\Z"
_OPEN_WORD = r"(?<!\S)\S{1,40}\Z"
_CACHE_ADVICE = (
    "{count} requests missed the provider's cache, because the instructions or the tools changed."
    " Keep them fixed, and put the facts that change in use_status()"
)


class _Place(NamedTuple):
    """Where an event happened: how many calls deep, and under the label of which subagent or nested run."""

    depth: int = 0
    label: str = ""


class Activity:
    """Every line starts with a mark of ours, so a model's text cannot pass for a CI runner's command."""

    def __init__(
        self, write: Callable[[str], object], *, colour: bool, width: int | None = None, quiet: bool = False
    ) -> None:
        """`width` is that of the terminal. A log has none, and its lines are not wrapped."""
        self._out = write
        self._colour = colour
        self._width = width
        self._quiet = quiet
        self._places: dict[str | None, _Place] = {None: _Place()}
        self._labelled: set[str] = set()
        """The ids of the tasks and nested runs that are under way."""
        self._held: dict[str | None, tuple[type, str]] = {}
        """For each parent, the kind of text that is streaming and the part of it that is not yet shown."""
        self._open_line: tuple[type, str | None] | None = None
        """The kind and the parent of the streaming text whose last line has not ended."""
        self._wrapper = Wrapper(_LOG_WIDTH)
        self._streamed: list[str] = []
        self._last_turn = ""
        self._opened = False

    def has_shown(self, reply: str) -> bool:
        """Whether `reply` is the model's last turn, and was shown just as it is."""
        return bool(reply.strip()) and self._last_turn.endswith(reply.strip()) and mask_shown(reply) == reply

    def __call__(self, event: Event) -> None:
        if self._quiet and not (isinstance(event, Settled) and event.envelope.error):
            return
        match event:
            case TextDelta() | ReasoningDelta():
                self._stream(event)
            case Answered():
                self._end_turn(event)
            case ToolStarted(call=call):
                agent = call.input.get("agent") if call.name == "task" else None
                self._start_call(event, call, "●", str(agent or ""))
            case NestedStarted():
                self._start_call(event, wording.nested_as_call(event), "◆", event.agent)
            case ToolFinished():
                self._finish_call(event)
            case NestedFinished():
                self._finish_call(wording.nested_as_result(event))
            case Deferred():
                reason = "approval" if event.needs_approval else "an earlier call"
                self._note(event, "  …", "yellow", f"{_word(event.call.name)} waits for {reason}")
            case Prompted(message=message) if message.status == "volatile":
                pass  # the date and the like tell the user nothing
            case Prompted(message=message) if message.status or event.reminder or not event.parent:
                text = f"{wording.prompt_kind(event)}: {wording.prompt_text(event)}"
                self._note(event, "»", "dim", self._brief(event, "»", text))
            case Opened(parent=None):
                self._opened = True
                facts = [event.id, "new" if event.created else "continuing", event.model, _short_path(event.store)]
                self._facts(event, "◆", "magenta", _word(event.agent), facts)
            case Settled():
                self._close(event)
            case Retrying():
                self._end_stream(event.parent)
                plan = f"retrying in {event.delay:.1f} s" if event.delay else f"retrying with {event.model}"
                self._note(event, "↻", "yellow", f"{plan}: {event.reason}")
            case Waiting():
                self._note(event, "…", "yellow", f"waiting for another run on conversation {event.id} to finish")
            case Logged():
                for line in mask_shown(event.text).splitlines():
                    self._note(event, "·", "dim", line)
            case DataWritten():
                self._note(event, "·", "dim", self._brief(event, "·", f"{event.name}: {to_json(event.value).decode()}"))
            case Repaired():
                self._end_stream(event.parent)
                self._note(event, "↻", "yellow", f"the provider rejected earlier {event.dropped}; retrying without")
            case Compacted() | HarnessConnected() | Withdrawn():
                from flue.display.trace import describe

                self._note(event, "·", "dim", describe(event))
            case Planned():
                for step in event.steps:
                    self._note(event, "·", "dim", f"{_PLAN_MARKS.get(step.status, '[ ]')} {step.text}")

    def _start_call(self, event: Event, call: ToolCall, mark: str, agent: str) -> None:
        """`agent` is the one that works inside the call, if any."""
        depth, label = self._place(event.parent)
        if agent:
            label = self._free_label(_word(mask_shown(agent)))
            self._labelled.add(call.id)
        self._places[call.id] = _Place(depth + 1, label)
        diff = wording.diff_lines(call)
        name = _word(call.name)
        arguments = (
            wording.format_values(wording.arguments_beside_diff(call)) if diff else wording.format_arguments(call)
        )
        arguments = self._brief(event, f"{mark}{name}()", arguments)
        self._line(event, mark, "cyan", f"{self._paint(name, 'bold')}({arguments})")
        for line in diff[:_DIFF_LINES]:
            self._excerpt(event, line, _DIFF_STYLES.get(line[0], "dim"))
        if len(diff) > _DIFF_LINES:
            self._excerpt(event, f"… {len(diff) - _DIFF_LINES:,} more lines", "dim")

    def _free_label(self, agent: str) -> str:
        """Labels are numbered when one agent has several tasks at once."""
        taken = {place.label for place in self._places.values()}
        labels = (f"[{agent}] " if number == 1 else f"[{agent} {number}] " for number in count(1))
        return next(label for label in labels if label not in taken)

    def _finish_call(self, event: ToolFinished) -> None:
        result = event.result
        self._end_stream(result.call_id)
        label = self._places.pop(result.call_id, _Place()).label
        title = f"{_word(result.name)} "
        if result.call_id in self._labelled:
            self._labelled.remove(result.call_id)
            title = title + label if result.name == "task" else label
        *earlier, last = wording.output_lines(result) or [wording.result_summary(result)]
        if len(earlier) >= _OUTPUT_LINES:
            earlier = ["…", *earlier[1 - _OUTPUT_LINES :]]
        head = f"{title}{format_seconds(event.seconds)}"
        if earlier:
            for line in (*earlier, last):
                self._excerpt(event, line, "dim")
        else:
            head += " · " + self._brief(event, f"  ✓{head} · ", last)
        mark, style = ("⊘", "yellow") if event.denial else ("✗", "red") if result.is_error else ("✓", "green")
        self._line(event, f"  {mark}", style, self._paint(head, "dim"))
        if event.whole is not None:
            size = len(event.whole.encode(errors="replace"))
            self._note(event, "  ·", "yellow", f"the result has {size:,} bytes, and was cut for the model")

    def _stream(self, delta: TextDelta | ReasoningDelta) -> None:
        kind = type(delta)
        parent = delta.parent
        if kind is TextDelta and parent is None:
            self._streamed.append(delta.text)
        if parent in self._held and self._held[parent][0] is not kind:
            self._end_stream(parent)
        _, held = self._held.get(parent, (kind, ""))
        text = mask_shown(held + delta.text)
        open_end = re.search(_OPEN_ENDED, text[-1300:])
        ready = text.removesuffix(max(unfinished(text), open_end[0] if open_end else "", key=len))
        if parent:  # subagents run side by side, so they show whole lines only
            ready = ready[: ready.rfind("\n") + 1]
        elif self._width and (word := re.search(_OPEN_WORD, ready[-100:])):
            ready = ready.removesuffix(word[0])  # the whole word may not fit on the line
        self._held[parent] = kind, text.removeprefix(ready)
        self._write_text(kind, parent, ready)

    def _end_stream(self, parent: str | None) -> None:
        kind, held = self._held.pop(parent, (TextDelta, ""))
        self._write_text(kind, parent, held)

    def _end_turn(self, event: Answered) -> None:
        self._end_stream(event.parent)
        self._write(self._end_line())  # what the user's code prints next gets a line of its own
        if event.parent is None:
            self._last_turn = "".join(self._streamed).strip()
            self._streamed.clear()

    def _write_text(self, kind: type, parent: str | None, text: str) -> None:
        if not (text := printable(text)):
            return
        gutter = self._margin(parent, "│" if kind is TextDelta else "┊", "dim")
        start = ""
        if self._open_line != (kind, parent):
            start = self._end_line() + gutter
            self._wrapper = Wrapper(self._room(parent, "│"))
        if self._width:
            text = self._wrapper.feed(defuse(text))
        body = text.removesuffix("\n")
        self._open_line = (kind, parent) if body == text else None
        lines = body.split("\n")
        if kind is ReasoningDelta:
            lines = [self._paint(line, "dim", "italic") for line in lines]
        self._write(start + f"\n{gutter}".join(lines) + text[len(body) :])

    def _close(self, event: Settled) -> None:
        envelope = event.envelope
        self._end_stream(None)
        if problem := envelope.error:
            if problem.dev and not self._quiet:
                for line in problem.dev.splitlines():
                    self._note(event, "┊", "dim", line)
            first, *rest = printable(problem.message).splitlines() or [""]
            self._titled(event, "✗", "red", problem.type, self._wrap(event, "✗", f"{problem.type}: {first}"))
            for line in rest:
                self._titled(event, "┊", "dim", "", self._wrap(event, "┊", line))
        if envelope.pending:
            self._list_pending(event, envelope)
        if envelope.usage and not self._quiet:
            facts = [envelope.id or "", *format_usage(envelope.usage)]
            if envelope.denied:
                facts.append(f"{len(envelope.denied)} denied")
            if not self._opened:
                facts.append("the stored outcome of this key")
            if event.cache_breaks > 1:  # one change, such as a handoff, is worth its price
                facts.append(_CACHE_ADVICE.format(count=event.cache_breaks))
            mark, style = ("■", "red") if problem else ("✓", "green")
            self._facts(event, mark, style, envelope.outcome, facts)

    def _list_pending(self, event: Settled, envelope: Envelope) -> None:
        """The arguments are shown whole, because this is what a person approves."""
        for call in envelope.pending:
            self._note(event, "…", "yellow", f"{call.call_id}: {call.tool}({wording.format_values(call.arguments)})")
        self._note(event, "·", "yellow", "to go on, run the command again without the message, and with these flags:")
        self._line(event, "┊", "dim", _flat(wording.approval_advice(envelope)))  # in one piece, for copying

    def _note(self, event: Event, mark: str, style: str, text: str) -> None:
        lines = self._wrap(event, mark, _flat(text))
        self._titled(event, mark, style, "", [self._paint(line, style) for line in lines])

    def _facts(self, event: Event, mark: str, style: str, title: str, facts: Sequence[str]) -> None:
        parts = [title, *map(_flat, facts)]
        lines = pack(parts, " · ", self._room(event.parent, mark)) if self._width else [" · ".join(parts)]
        lines[0] = lines[0].removeprefix(title)
        first, *rest = (self._paint(line, "dim") for line in lines)
        self._titled(event, mark, style, title, [title + first, *rest])

    def _titled(self, event: Event, mark: str, style: str, title: str, lines: Sequence[str]) -> None:
        """Write `lines`, which start with `title`. Those after the first get a gutter in place of `mark`."""
        first, *rest = lines
        if title and first.startswith(title):
            first = self._paint(title, "bold", style) + first.removeprefix(title)
        self._line(event, mark, style, first)
        for line in rest:
            self._line(event, mark[:-1] + "┊", "dim", line)

    def _excerpt(self, event: Event, line: str, style: str) -> None:
        """One line of a diff or of a command's output."""
        shown = cut(defuse(line), self._room(event.parent, "  ┊"))
        self._line(event, "  ┊", "dim", self._paint(shown, style))

    def _line(self, event: Event, mark: str, style: str, text: str) -> None:
        self._write(f"{self._end_line()}{self._margin(event.parent, mark, style)}{text}\n")

    def _write(self, text: str) -> None:
        self._out(defuse(text))

    def _end_line(self) -> str:
        """The newline that streaming text still needs, if any."""
        ending = "\n" if self._open_line else ""
        self._open_line = None
        return ending

    def _place(self, parent: str | None) -> _Place:
        return self._places.get(parent, _Place(1))

    def _margin(self, parent: str | None, mark: str, style: str) -> str:
        depth, label = self._place(parent)
        return f"{_INDENT * depth}{self._paint(mark, style)} {self._paint(label, 'magenta')}"

    def _room(self, parent: str | None, taken: str) -> int:
        """The columns that are left on a line after the margin and the text `taken`, which includes the mark."""
        depth, label = self._place(parent)
        return max((self._width or _LOG_WIDTH) - columns(f"{_INDENT * depth}{taken} {label}"), _NARROWEST)

    def _wrap(self, event: Event, mark: str, text: str) -> list[str]:
        return Wrapper(self._room(event.parent, mark)).feed(defuse(text)).split("\n") if self._width else [text]

    def _brief(self, event: Event, taken: str, text: str) -> str:
        """As much of `text` as fits on the line after `taken`."""
        return brief(defuse(printable(mask_shown(text[:8192]))), self._room(event.parent, taken))

    def _paint(self, text: str, *styles: str) -> str:
        if not (self._colour and text):
            return text
        codes = ";".join(str(_STYLES[style]) for style in styles)
        return f"\x1b[{codes}m{text}\x1b[0m"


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
    errors = [f"{usage.tool_errors:,} tool error{'s' * (usage.tool_errors != 1)}"] if usage.tool_errors else []
    return [tokens, format_cost(usage.cost), format_seconds(usage.seconds), *errors]


def _word(name: str) -> str:
    return brief(printable(name), 40)


def _flat(text: str) -> str:
    return printable(mask_shown(text)).replace("\n", " ")


def _short_path(location: str) -> str:
    if location == ":memory:":
        return "not stored"
    return min(location, os.path.relpath(location), key=len) if os.path.isabs(location) else location
