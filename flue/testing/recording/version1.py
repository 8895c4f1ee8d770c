"""Replaying a recording of version 1, which flue 0.1 wrote. Nothing else knows how that runtime differed.

The runtime now makes some requests that flue 0.1 never made. They get a free answer that leads to the old outcome.
Text that flue itself writes, and has reworded since, is left out of the comparison.
"""

import functools
import re

from msgspec.structs import replace

from flue._util.text import from_json
from flue.messages import Tokens
from flue.runtime.middleware.compaction import SUMMARIZE_HISTORY
from flue.runtime.outcome import REMINDERS
from flue.runtime.results import FINISH
from flue.runtime.tool_call import READ_RESULT
from flue.testing.recording import lines
from flue.testing.recording.turns import Turn, Turns

_FREE = Tokens(cost=0.0)
_SILENCE_REMINDER = lines.encode(lines.User(REMINDERS["silence"]))
_SUMMARY_REQUEST = lines.encode(lines.User(SUMMARIZE_HISTORY))
_FINISH_REFUSED = "The result was not accepted, because"
_ARGUMENT_ERROR = r"(?m)^(Invalid arguments|The result is not valid): .*"
_SERVER_INSTRUCTIONS = r"(?s)(?:\A|\n\n)The MCP server '[^\n]*' says this about using its tools:\n.*"
_THINK_BLOCK = r"(?s)\A\s*<think>.*?(?:</think>\s*|\Z)"
_CODE_FENCE = r"(?s)\A\s*```\w*\s*(.*?)```\s*\Z"


class Version1Turns(Turns):
    advice = (
        "The recording is from an older flue, whose own tools and instructions have changed since."
        " Record it again with --record"
    )

    def find(self, request: lines.EncodedRequest, model: str) -> Turn:
        if reply := _reply_to_new_request(request.messages):
            return Turn(reply)
        turn = super().find(request._replace(messages=_without_repeated_finish(request.messages)), model)
        if isinstance(turn.reply, lines.Answer):
            turn.reply = _with_old_effect(turn.reply, wants_result=FINISH in request.tools)
        return turn

    def is_required(self, turn: Turn) -> bool:
        """A result that flue 0.1 sent back, such as one with a quoted list, may now be accepted at once."""
        message = turn.last_message
        follows_bad_result = isinstance(message, lines.Result) and message.tool == FINISH and message.is_error
        return super().is_required(turn) and not follows_bad_result

    def comparable(self, line: str) -> str | None:
        return _comparable(line)

    def match(self, recorded: str, actual: str) -> bool:
        """A long result is now cut a little shorter."""
        return super().match(recorded, actual) or lines.match_around_cuts(recorded, actual)


def _with_old_effect(answer: lines.Answer, *, wants_result: bool) -> lines.Answer:
    if wants_result and not answer.calls and _is_json(answer.text):
        # As text it would now be taken for the result, and the recorded call of `finish` would never come.
        return replace(answer, reasoning=answer.reasoning + answer.text, text="")
    # flue 0.1 ran a call even if its arguments held the mask.
    return replace(answer, calls=[replace(call, has_secret=True) for call in answer.calls])


def _reply_to_new_request(messages: list[str]) -> lines.Reply | None:
    if messages[-1] == _SILENCE_REMINDER:
        return lines.Answer(tokens=_FREE)
    if messages[-1] == _SUMMARY_REQUEST:  # after an overflow, compaction asks with a transcript as flue 0.1 did
        return lines.Rejection("overflow", "the recording has no summary of the history as it stands")
    was_refused = False
    for line in map(_decode, reversed(messages)):
        was_refused |= _is_refused_finish(line)
        if isinstance(line, lines.Assistant) and was_refused:  # `finish` stood beside a failed call: send it alone
            return lines.Answer(calls=[call for call in line.calls if call.name == FINISH], tokens=_FREE)
        if not isinstance(line, lines.Result):
            break
    return None


def _without_repeated_finish(messages: list[str]) -> list[str]:
    """The history without each refusal of `finish`, and without the turn that then called it again."""
    kept = []
    was_refused = False
    for message in messages:
        line = _decode(message)
        if _is_refused_finish(line):
            was_refused = True
        elif was_refused and isinstance(line, lines.Assistant):
            was_refused = False
        else:
            kept.append(message)
    return kept


@functools.lru_cache(maxsize=4096)
def _comparable(encoded: str) -> str | None:
    if encoded == _SILENCE_REMINDER:
        return None
    match line := _decode(encoded):
        case lines.Instructions():  # flue 0.1 ignored the instructions of MCP servers
            return lines.encode(replace(line, text=re.sub(_SERVER_INSTRUCTIONS, "", line.text)))
        case lines.Tool(name=name) if name == READ_RESULT:
            return None
        case lines.Tool(name="activate_skill"):  # it has gained an optional parameter
            return lines.encode(replace(line, parameters={}))
        case lines.Result(tool=name, is_error=False) if name == FINISH:  # a repeated call changes its place
            return None
        case lines.Result(is_error=True) if error := re.match(_ARGUMENT_ERROR, line.text):
            return lines.encode(replace(line, text=error[1]))
        case lines.User():  # a transcript for a summary quotes such errors
            return lines.encode(replace(line, text=re.sub(_ARGUMENT_ERROR, r"\1", line.text)))
        case lines.Assistant():
            text = re.sub(_THINK_BLOCK, "", line.text)
            return lines.encode(replace(line, text=text)) if line.calls or (text and not _is_json(text)) else None
    return encoded


@functools.lru_cache(maxsize=4096)
def _decode(encoded: str) -> lines.Line:
    line: lines.Line = from_json(encoded, lines.Line)
    return line


def _is_refused_finish(line: lines.Line) -> bool:
    return isinstance(line, lines.Result) and line.tool == FINISH and line.text.startswith(_FINISH_REFUSED)


def _is_json(text: str) -> bool:
    try:
        from_json(re.sub(_CODE_FENCE, r"\1", re.sub(_THINK_BLOCK, "", text)))
    except ValueError:
        return False
    return True
