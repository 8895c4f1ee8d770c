"""The lines of a recording, and a request written as such lines.

Each line says only what is new. `instructions`, `tool` and `offer` hold until they are written again. The messages,
and the answers to them, pile up in the current `thread`: one per conversation, subagent task or batch line.
"""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from flue._util.redaction import MASK, mask
from flue._util.text import digest, from_json, in_json, to_json
from flue.interfaces.model import Request, Response
from flue.messages import AssistantMessage, Media, Message, Reasoning, Stop, Tokens, UserMessage, Value

ROOT = "<project-root>"

_FORMAT = "flue-recording"
_PATH_START = r"(?:(?<![\w.-])|(?<=\\[nt]))"  # after a line break inside JSON too
_PATH_END = r"(?![\w-]|\.\w)"
_CUT = r"\[truncated: [^\]]*\]"
_FRAYED = 500  # characters next to a cut, which may hold half a path


class Header(Value, frozen=True, tag=_FORMAT):
    version: Literal[1]


class ModelFacts(Value, frozen=True, tag="model"):
    """What the runtime reads from a model besides its answers."""

    name: str
    context_window: int | None = None
    priced: bool = False


class Instructions(Value, frozen=True, tag="instructions"):
    text: str


class Tool(Value, frozen=True, tag="tool"):
    name: str
    description: str
    parameters: dict[str, Any]


class Offer(Value, frozen=True, tag="offer"):
    tools: list[str]


class Thread(Value, frozen=True, tag="thread"):
    number: int


class User(Value, frozen=True, tag="user"):
    text: str
    images: list[str] = []


class Call(Value, frozen=True):
    name: str
    arguments: str
    id: str = ""


class Assistant(Value, frozen=True, tag="assistant"):
    """A turn as history. It has no call ids, which depend on the order of parallel work."""

    text: str = ""
    calls: list[Call] = []


class Result(Value, frozen=True, tag="result"):
    tool: str
    text: str
    is_error: bool = False
    images: list[str] = []


class Answer(Value, frozen=True, tag="answer"):
    reasoning: str = ""
    text: str = ""
    calls: list[Call] = []
    stop: Stop = "end"
    tokens: Tokens = Tokens()

    def as_history(self) -> Assistant:
        return Assistant(self.text, [Call(call.name, call.arguments) for call in self.calls])


class Rejection(Value, frozen=True, tag="rejection"):
    """A provider's error that makes the runtime rewrite the history."""

    kind: Literal["overflow", "images"]
    message: str


Line = Header | ModelFacts | Instructions | Tool | Offer | Thread | User | Assistant | Result | Answer | Rejection


def encode(line: Line) -> str:
    return to_json(msgspec.to_builtins(line, order="deterministic")).decode()


def is_recording(text: str) -> bool:
    """Whether a file that starts with `text` is one, of whatever version."""
    try:
        return from_json(text.lstrip().partition("\n")[0], dict[str, Any]).get("type") == _FORMAT
    except ValueError:
        return False


class Question(NamedTuple):
    """A request, as encoded lines."""

    instructions: str
    tools: dict[str, str]
    messages: list[str]


class Scribe:
    """Writes lines that hold no secret and do not depend on where the project lies."""

    def __init__(self, root: Path) -> None:
        self._root = str(root) if root != root.parent else None
        self._known: dict[int, tuple[Message, str]] = {}

    def question(self, request: Request) -> Question:
        specs = sorted(request.tools, key=lambda spec: spec.name)
        tools = [Tool(spec.name, self.clean(spec.description), self.clean(spec.parameters)) for spec in specs]
        messages = [one for one in request.messages if not (isinstance(one, UserMessage) and one.status == "volatile")]
        for message in messages:
            if id(message) not in self._known:
                self._known[id(message)] = message, encode(self._message(message))
        return Question(
            encode(Instructions(self.clean(request.instructions))),
            {tool.name: encode(tool) for tool in tools},
            [self._known[id(message)][1] for message in messages],
        )

    def answer(self, response: Response) -> Answer:
        return replace(self._turn(response.message), stop=response.stop, tokens=response.tokens)

    def clean(self, value: Any) -> Any:
        if isinstance(value, str):
            if self._root and self._root in value:
                value = re.sub(_PATH_START + re.escape(self._root) + _PATH_END, ROOT, value)
            return mask(value)
        if isinstance(value, dict):
            return {key: self.clean(item) for key, item in value.items()}
        return [self.clean(item) for item in value] if isinstance(value, list) else value

    def _message(self, message: Message) -> Line:
        if isinstance(message, AssistantMessage):
            return self._turn(message).as_history()
        parts = message.parts if isinstance(message, UserMessage) else message.images
        images = [digest(part.data) for part in parts if isinstance(part, Media)]
        if isinstance(message, UserMessage):
            return User(self.clean(message.text), images)
        return Result(message.name, self.clean(message.text), message.is_error, images)

    def _turn(self, message: AssistantMessage) -> Answer:
        reasoning = "".join(part.text for part in message.parts if isinstance(part, Reasoning))
        calls = [Call(call.name, self.clean(call.arguments), call.id) for call in message.calls]
        return Answer(self.clean(reasoning), self.clean(message.text), calls)


def alike(one: str, other: str, root: Path) -> bool:
    """Whether two lines are the same in the project at `root`, but for words that were masked in only one of them."""
    if one == other or (ROOT in one and _cut_alike(one, other)):
        return True
    one, other = (line.replace(ROOT, in_json(str(root))) for line in (one, other))
    return one == other or _covers(one, other) or _covers(other, one)


def _cut_alike(one: str, other: str) -> bool:
    """Under a longer root, less of a text with paths is left when it is cut to size."""
    edge = " " * _FRAYED  # so that the ends of the line are compared in full
    ones, others = (re.split(_CUT, edge + line + edge) for line in (one, other))
    pairs = (sorted(pair, key=len) for pair in zip(ones, others, strict=True))
    return 1 < len(ones) == len(others) and all((less[_FRAYED:-_FRAYED] or less) in more for less, more in pairs)


def _covers(masked: str, plain: str) -> bool:
    first, *pieces = masked.split(MASK)
    if not pieces or not plain.startswith(first):
        return False
    word = r'[^\s"\\]*?'
    middle = "".join(f"(?>{word}{re.escape(piece)})" for piece in pieces[:-1])  # atomic, so never slow
    return bool(re.fullmatch(f"{middle}{word}{re.escape(pieces[-1])}", plain[len(first) :]))
