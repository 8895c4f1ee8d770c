"""Answering from a recording. A turn is found by its request, so parallel work may ask in any order."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from flue._util.text import from_json, in_json
from flue.errors import FlueError
from flue.inputs import decode_text, read_bytes
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request
from flue.interfaces.stand_in import StandIn
from flue.models.failures import ProviderError
from flue.project.config import find_root
from flue.testing.recording import tape

RECORDING_BYTES = 2**29

_SHOWN = 100  # characters on each side of a difference

Setting = tuple[str, ...]
"""The lines of a request beside its messages: the instructions, the offer and each tool."""
Replies = deque[tape.Answer | tape.Rejection]


class _History:
    """A node of the tree of recorded histories."""

    __slots__ = ("next", "replies")

    def __init__(self) -> None:
        self.next: dict[str, _History] = {}
        self.replies: dict[Setting, Replies] = {}

    def then(self, line: tape.Line) -> "_History":
        return self.next.setdefault(tape.encode(line), _History())


class Replay(StandIn):
    """The turns that `--record` wrote to `path`. A request that is not there fails the run as `replay_mismatch`."""

    def __init__(self, path: str | os.PathLike[str], root: str | os.PathLike[str] | None = None) -> None:
        self.path, self.root = Path(path), Path(root).resolve() if root else find_root()
        self._start = _History()
        self._models: dict[str, tape.ModelFacts] = {}
        self._load()

    def instead_of(self, model: str | Model) -> Model:
        first = next(iter(self._models.values()), tape.ModelFacts("flue/replay"))
        return _Replayed(self, self._models.get(model if isinstance(model, str) else model.name, first))

    async def answer(self, request: Request, draft: Draft) -> None:
        await self.instead_of(self).answer(request, draft)

    def reply_to(self, question: tape.Question) -> tape.Answer | tape.Rejection:
        histories = [self._start]
        for number, line in enumerate(question.messages, 1):
            histories = self._after(histories, line, number)

        replies = self._replies(histories, _setting(question.instructions, question.tools), len(question.messages))
        replies.rotate(-1)  # a request that was recorded several times gets each of its replies in turn
        return replies[-1]

    def _replies(self, histories: list[_History], setting: Setting, number: int) -> Replies:
        if exact := [history.replies[setting] for history in histories if setting in history.replies]:
            return exact[0]
        candidates = [item for history in histories for item in history.replies.items()]
        for index, line in enumerate(setting):
            if not (fitting := [item for item in candidates if tape.alike(item[0][index], line, self.root)]):
                raise self._mismatch([recorded[index] for recorded, _ in candidates], line, number)
            candidates = fitting
        return candidates[0][1]

    def _after(self, histories: list[_History], line: str, number: int) -> list[_History]:
        """The recorded histories that go on from one of these with the message `line`."""
        if exact := [history.next[line] for history in histories if line in history.next]:
            return exact
        options = [option for history in histories for option in history.next.items()]
        if similar := [after for recorded, after in options if tape.alike(recorded, line, self.root)]:
            return similar
        raise self._mismatch([recorded for recorded, _ in options], line, number)

    def _load(self) -> None:
        threads, thread = dict[int, _History](), 0
        instructions, tools = tape.encode(tape.Instructions("")), dict[str, str]()
        offered: list[str] = []
        replies: dict[tuple[_History, Setting], Replies] = {}
        for line in _lines(self.path):
            history = threads.setdefault(thread, self._start)
            match line:
                case tape.Header():  # of a later command, whose replies to a request replace the earlier ones
                    threads, replies = {}, {}
                case tape.ModelFacts():
                    self._models[line.name] = line
                case tape.Thread():
                    thread = line.number
                case tape.Instructions():
                    instructions = tape.encode(line)
                case tape.Tool():
                    tools[line.name] = tape.encode(line)
                case tape.Offer():
                    offered = line.tools
                case tape.User() | tape.Assistant() | tape.Result():
                    threads[thread] = history.then(line)
                case tape.Answer() | tape.Rejection():
                    setting = _setting(instructions, {name: tools.get(name, "") for name in offered})
                    history.replies[setting] = replies.setdefault((history, setting), deque())
                    history.replies[setting].append(line)
                    if isinstance(line, tape.Answer):
                        threads[thread] = history.then(line.as_history())

    def _mismatch(self, recorded: list[str], actual: str, number: int) -> FlueError:
        where = _subject(from_json(actual, tape.Line), number)
        if not recorded:
            message = f"the run goes on where the recording {self.path} ends, at {where}. Record it again with --record"
            return FlueError("replay_mismatch", message, {"where": where, "actual": _excerpt(actual, 0)})
        same, nearest = max((len(os.path.commonprefix([line, actual])), line) for line in recorded)  # noqa: RUF071
        was, now = _excerpt(nearest, same), _excerpt(actual, same)
        message = (
            f"the run differs from the recording {self.path} in {where}:\n  recorded: {was}\n  actual:   {now}\n"
            "If the change is meant, record it again with --record"
        )
        return FlueError("replay_mismatch", message, {"where": where, "recorded": was, "actual": now})


class _Replayed(Model):
    def __init__(self, replay: Replay, facts: tape.ModelFacts) -> None:
        self.name, self.context_window, self.priced = facts.name, facts.context_window, facts.priced
        self._replay, self._scribe = replay, tape.Scribe(replay.root)

    async def answer(self, request: Request, draft: Draft) -> None:
        reply, root = self._replay.reply_to(self._scribe.question(request)), str(self._replay.root)
        if isinstance(reply, tape.Rejection):
            raise ProviderError(reply.message, reply.kind)
        for write, text in ((draft.reasoning, reply.reasoning), (draft.text, reply.text)):
            if text:
                write(text.replace(tape.ROOT, root))
        for slot, call in enumerate(reply.calls):
            draft.call(slot, call.id, call.name, call.arguments.replace(tape.ROOT, in_json(root)))
        draft.stop, draft.tokens = reply.stop, reply.tokens


def _lines(path: Path) -> Iterator[tape.Line]:
    text = decode_text(read_bytes(path, "usage_error", RECORDING_BYTES), str(path), "usage_error")
    if not tape.is_recording(text):
        raise FlueError("usage_error", f"{path} is not a recording. Make one with --record")
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield from_json(line, tape.Line)
        except ValueError as error:
            problem = f"{path}:{number} is not a line of a recording: {error}. Correct it, or record it again"
            raise FlueError("usage_error", problem) from None


def _setting(instructions: str, tools: dict[str, str]) -> Setting:
    return instructions, tape.encode(tape.Offer(list(tools))), *tools.values()


def _subject(line: tape.Line, number: int) -> str:
    match line:
        case tape.Instructions():
            return f"the instructions (after message {number})"
        case tape.Offer():
            return f"the list of tools (after message {number})"
        case tape.Tool():
            return f"the definition of the tool {line.name} (after message {number})"
        case tape.Result():
            return f"the result of the tool {line.tool} (message {number})"
        case tape.User():
            return f"the user's message (message {number})"
    return f"the assistant's message (message {number})"


def _excerpt(line: str, at: int) -> str:
    start, end = max(at - _SHOWN, 0), at + _SHOWN
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")
