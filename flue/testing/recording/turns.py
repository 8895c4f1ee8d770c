"""The turns of a recording, found by their requests, so that parallel work may ask in any order."""

import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flue._util.text import from_json
from flue.errors import FlueError
from flue.testing.recording import lines

_EXCERPT_WIDTH = 100  # characters on each side of a difference

Setup = tuple[str, ...]
"""The lines of a request besides its messages: the instructions, the list of tools, and each tool."""


@dataclass(eq=False, slots=True)
class Turn:
    reply: lines.Reply
    last_message: lines.MessageLine | None = None
    """The message that it replies to."""


class _History:
    """A node in the tree of recorded histories."""

    __slots__ = ("children", "turns")

    def __init__(self) -> None:
        self.children: dict[str, _History] = {}
        self.turns: dict[Setup, deque[Turn]] = {}


class Turns:
    """The turns of the current version. `version1.py` overrides what differs in older recordings."""

    advice = "If the change is meant, record it again with --record"

    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        self._root = root
        self._empty_history = _History()

    def load(self, recorded: Iterable[lines.Line]) -> list[Turn]:
        """Add what one command recorded, and give its turns. They replace earlier replies to the same requests."""
        loaded: list[Turn] = []
        by_request: dict[tuple[_History, Setup], deque[Turn]] = {}
        histories: dict[int, _History] = {}
        last_messages: dict[int, lines.MessageLine] = {}
        thread = 0
        instructions = lines.encode(lines.Instructions(""))
        tools: dict[str, str] = {}
        offered: list[str] = []
        for line in recorded:
            history = histories.setdefault(thread, self._empty_history)
            match line:
                case lines.Thread():
                    thread = line.number
                case lines.Instructions():
                    instructions = lines.encode(line)
                case lines.Tool():
                    tools[line.name] = lines.encode(line)
                case lines.Offer():
                    offered = line.tools
                case lines.User() | lines.Assistant() | lines.Result():
                    histories[thread] = self._extend(history, line)
                    last_messages[thread] = line
                case lines.Answer() | lines.Rejection():
                    setup = self._setup(instructions, {name: tools.get(name, "") for name in offered})
                    loaded.append(Turn(line, last_messages.get(thread)))
                    history.turns[setup] = by_request.setdefault((history, setup), deque())
                    history.turns[setup].append(loaded[-1])
                    if isinstance(line, lines.Answer):
                        histories[thread] = self._extend(history, line.as_history())
        return loaded

    def find(self, request: lines.EncodedRequest, model: str) -> Turn:
        """Raises `replay_mismatch` at the first line that no recorded request has."""
        histories = [self._empty_history]
        for number, message in enumerate(request.messages, 1):
            if line := self.comparable(message):
                histories = self._follow(histories, line, number)
        turns = self._turns_for(histories, self._setup(request.instructions, request.tools), len(request.messages))
        # A request that was recorded several times gets each reply in turn. An eval sends it to several models.
        turn = next((turn for turn in turns if turn.reply.model == model), turns[0])
        turns.remove(turn)
        turns.append(turn)
        return turn

    def is_required(self, turn: Turn) -> bool:
        """Whether a run that never asks for this turn differs from the recorded one."""
        return isinstance(turn.reply, lines.Answer)

    def comparable(self, line: str) -> str | None:
        """The form in which a line of a request is compared, or None if it is not compared."""
        return line

    def match(self, recorded: str, actual: str) -> bool:
        return lines.match(recorded, actual, self._root)

    def _extend(self, history: _History, message: lines.MessageLine) -> _History:
        line = self.comparable(lines.encode(message))
        return history.children.setdefault(line, _History()) if line else history

    def _setup(self, instructions: str, tools: dict[str, str]) -> Setup:
        compared = {name: line for name, tool in tools.items() if (line := tool and self.comparable(tool)) is not None}
        return (self.comparable(instructions) or "", lines.encode(lines.Offer(list(compared))), *compared.values())

    def _follow(self, histories: list[_History], line: str, number: int) -> list[_History]:
        """The recorded histories that continue one of `histories` with the message `line`."""
        if exact := [history.children[line] for history in histories if line in history.children]:
            return exact
        children = [child for history in histories for child in history.children.items()]
        if similar := [child for recorded, child in children if self.match(recorded, line)]:
            return similar
        raise self._mismatch([recorded for recorded, _ in children], line, number)

    def _turns_for(self, histories: list[_History], setup: Setup, number: int) -> deque[Turn]:
        if exact := [history.turns[setup] for history in histories if setup in history.turns]:
            return exact[0]
        candidates = [item for history in histories for item in history.turns.items()]
        for index, line in enumerate(setup):
            matching = [(recorded, turns) for recorded, turns in candidates if self.match(recorded[index], line)]
            if not matching:
                raise self._mismatch([recorded[index] for recorded, _ in candidates], line, number)
            candidates = matching
        return candidates[0][1]

    def _mismatch(self, recorded: list[str], actual: str, number: int) -> FlueError:
        where = _describe(from_json(actual, lines.Line), number)
        if not recorded:
            message = f"the run goes on where the recording {self._path} ends, at {where}. {self.advice}"
            return FlueError("replay_mismatch", message, {"where": where, "actual": excerpt(actual)})
        position, nearest = max((len(os.path.commonprefix([line, actual])), line) for line in recorded)  # noqa: RUF071
        details = {"where": where, "recorded": excerpt(nearest, position), "actual": excerpt(actual, position)}
        message = (
            f"the run differs from the recording {self._path} in {where}:\n"
            f"  recorded: {details['recorded']}\n  actual:   {details['actual']}\n{self.advice}"
        )
        return FlueError("replay_mismatch", message, details)


def _describe(line: lines.Line, number: int) -> str:
    match line:
        case lines.Instructions():
            return f"the instructions (after message {number})"
        case lines.Offer():
            return f"the list of tools (after message {number})"
        case lines.Tool():
            return f"the definition of the tool {line.name} (after message {number})"
        case lines.Result():
            return f"the result of the tool {line.tool} (message {number})"
        case lines.User():
            return f"the user's message (message {number})"
    return f"the assistant's message (message {number})"


def excerpt(line: str, position: int = 0) -> str:
    start = max(position - _EXCERPT_WIDTH, 0)
    end = position + _EXCERPT_WIDTH
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
