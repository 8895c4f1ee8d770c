"""The wording that the displays share: a call's arguments, diff and result, nested runs, and flue's own prompts."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from flue._util.redaction import mask_shown
from flue._util.text import printable, to_json
from flue.envelope import Envelope
from flue.events import NestedFinished, NestedStarted, Prompted, ToolFinished
from flue.messages import ToolCall, ToolResult

# What our `edit`, and the edit tools of Claude Code, opencode and pi, call the old and the new text.
_EDIT_KEYS = (
    ("old_text", "new_text"),
    ("old_string", "new_string"),
    ("oldString", "newString"),
    ("oldText", "newText"),
)
_COMPARED_LINES = 1000  # comparing is quadratic at worst


def format_arguments(call: ToolCall) -> str:
    try:
        return format_values(call.parse())
    except ValueError:
        return call.arguments


def format_values(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={to_json(value).decode()}" for name, value in arguments.items())


def diff_lines(call: ToolCall) -> list[str]:
    """The diff that an edit asks for, masked. Each line starts with `+`, `-`, a space or `@`. Other calls have none."""
    lines: list[str] = []
    for old, new in replacements(call):
        if lines:
            lines.append("@@")
        lines += _compare(printable(mask_shown(old)).splitlines(), printable(mask_shown(new)).splitlines())
    return lines


def arguments_beside_diff(call: ToolCall) -> dict[str, Any]:
    """The arguments of an edit that its diff does not show."""
    in_diff = {"edits", *(key for pair in _EDIT_KEYS for key in pair)}
    return {name: value for name, value in call.input.items() if name not in in_diff}


def output_lines(result: ToolResult) -> list[str]:
    """The lines of a command's output as a terminal would leave them, without blank ones. Other results have none."""
    if result.name != "bash":
        return []
    output = mask_shown(result.text).partition("\n\n<guide path=")[0]
    lines = (line.rstrip().rpartition("\r")[2] for line in output.split("\n"))  # a progress bar overwrites itself
    return [line for line in map(printable, lines) if line.strip()]


def result_summary(result: ToolResult) -> str:
    """What to show of a result where there is room for only one line."""
    numbers = re.findall(r"(?m)^(\d+)\t", result.text) if result.name == "read" else []
    return f"lines {numbers[0]}-{numbers[-1]}" if len(numbers) > 1 else result.text


def prompt_kind(prompt: Prompted) -> str:
    """What to call a message that flue sent in the user's place."""
    return "status" if prompt.message.status else "reminder" if prompt.reminder else "prompt"


def prompt_text(prompt: Prompted) -> str:
    text = prompt.message.text
    return text.removeprefix("<status>\n").removesuffix("\n</status>") if prompt.message.status else text


def nested_as_call(started: NestedStarted) -> ToolCall:
    return ToolCall(started.id, started.agent, to_json({"message": started.message}).decode())


def nested_as_result(finished: NestedFinished) -> ToolFinished:
    envelope = finished.envelope
    problem = envelope.error
    text = f"{problem.type}: {problem.message}" if problem else envelope.reply
    result = ToolResult(finished.id, envelope.agent or "run", text, is_error=problem is not None)
    seconds = envelope.usage.seconds if envelope.usage else 0.0
    return ToolFinished(result, seconds, at=finished.at, parent=finished.parent)


def approval_advice(envelope: Envelope) -> str:
    """The flags that let the pending calls of a run go ahead."""
    flags = [f"--approve {shlex.quote(call.call_id)}" for call in envelope.pending]
    return " ".join([f"--id {shlex.quote(envelope.id or '')}", *flags])


def replacements(call: ToolCall) -> Iterator[tuple[str, str]]:
    """The old and the new text of each replacement that an edit asks for."""
    if "edit" not in call.name.lower():
        return
    arguments = call.input
    edits = arguments.get("edits")
    for item in (arguments, *(edits if isinstance(edits, list) else ())):
        for old_key, new_key in _EDIT_KEYS if isinstance(item, dict) else ():
            old = item.get(old_key)
            new = item.get(new_key)
            if isinstance(old, str) and isinstance(new, str) and old != new:
                yield old, new


def _compare(old: list[str], new: list[str]) -> list[str]:
    if len(old) + len(new) > _COMPARED_LINES:
        return [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    import difflib

    lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]  # after the file names and the first range
    return ["@@" if line.startswith("@@") else line for line in lines]
