"""The one place that decides whether an agent has done its work. Without evidence of that, the run fails."""

import re
from collections.abc import Collection
from contextlib import suppress

from msgspec import UNSET

from flue._util.text import from_json, one_line
from flue.errors import FlueError
from flue.events import Prompted, Reminder, Returned
from flue.messages import Text, UserMessage
from flue.runtime.history import Progress
from flue.runtime.results import FINISH, hand_over_value
from flue.runtime.run import AgentRun

RESULT_TRIES = 3
SAME_FAILURES = 10

REMINDERS = {
    "silence": "Your last message was empty. Go on with the task, or give your reply now.",
    "result": f"You have not handed over the result. Call the tool {FINISH} with it now.",
    "call_as_text": "You wrote a tool call as text, so nothing was run. Make it a real tool call, or reply without it.",
}
_CALL_AS_TEXT = r"(?:<function=|<(?:tool_call|invoke)\b)\W*(?:(?:name|function)\W+)?([\w-]+)"
_CODE = r"(?s)```.*?```|`[^`\n]*`"
_FENCED = r"(?s)\A\s*```\w*\s*(.*?)```\s*\Z"


def check_progress(agent_run: AgentRun) -> None:
    """After each turn: fail an agent that is going round in circles."""
    agent_run.run.raise_if_failed()
    progress = agent_run.history.progress
    if agent_run.spec.result and len(progress.result_problems) >= RESULT_TRIES:
        raise _no_result(progress.result_problems[-1])
    for (name, _), times in progress.failures.most_common(1):
        if times >= SAME_FAILURES:
            error = one_line(next(call.result for call in reversed(progress.calls) if call.name == name), 200)
            message = f"the same call of {name} failed {times} times in a row; fix the tool or the instructions"
            raise FlueError("limit_exceeded", f"{message}. Its error: {error}")


async def remind_if_unfinished(agent_run: AgentRun, tool_names: Collection[str]) -> bool:
    """The model has stopped. Says whether it was sent back, and raises if reminders have not helped."""
    progress = agent_run.history.progress
    if agent_run.spec.result:
        if progress.result is not UNSET or await _accept_plain_json(agent_run):
            return False
        if len(progress.result_problems) + 1 >= RESULT_TRIES:
            raise _no_result(f"it ended its turn without calling {FINISH}")
        await _remind(agent_run, "result")
    elif progress.terminal_call:
        return False
    elif name := _call_written_as_text(progress.text, tool_names):
        if progress.reminders.count("call_as_text") + 1 >= RESULT_TRIES:
            message = f"the model keeps writing its call of {name} as text, so nothing was run"
            raise FlueError("empty_run", f"{message}; check that the server parses this model's tool calls")
        await _remind(agent_run, "call_as_text")
    elif not progress.text and "silence" not in progress.reminders:
        await _remind(agent_run, "silence")
    else:
        require_evidence(progress)
        return False
    return True


def require_evidence(progress: Progress) -> None:
    """An agent has done its work if it replied, returned a value, or ended on a call that changed something."""
    if not (progress.returned or progress.text or progress.terminal_call or progress.changed_something):
        message = "the model gave no reply, and its last calls changed nothing; try again, or rephrase"
        raise FlueError("empty_run", message)


async def _remind(agent_run: AgentRun, kind: Reminder) -> None:
    await agent_run.record(Prompted(UserMessage((Text(REMINDERS[kind]),)), kind))


async def _accept_plain_json(agent_run: AgentRun) -> bool:
    """Accept a reply that is a valid result in JSON, and nothing else. Says whether it was one."""
    schema = agent_run.spec.result
    assert schema
    with suppress(ValueError):
        handover = hand_over_value(schema, from_json(re.sub(_FENCED, r"\1", agent_run.history.progress.text)))
        agent_run.typed_result = handover.typed
        await agent_run.record(Returned(value=handover.json))
        return True
    return False


def _call_written_as_text(text: str, tool_names: Collection[str]) -> str | None:
    """Markup inside code spans is the model's explanation of a call, and not an attempt at one."""
    if "<" not in text:
        return None
    names = (found[1] for found in re.finditer(_CALL_AS_TEXT, re.sub(_CODE, "", text)))
    return next((name for name in names if name in tool_names), None)


def _no_result(last_problem: str) -> FlueError:
    return FlueError(
        "result_invalid", f"the model gave no valid result in {RESULT_TRIES} tries. The last: {last_problem}"
    )
