"""The lines of a recording: their types, how a request is written as lines, and when two lines match.

Each line says only what is new. `instructions`, `tool` and `offer` stay in force until they are written again. Messages
and answers are added to the current `thread`, of which each conversation, subagent and nested run has its own.
"""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from flue._util.redaction import MASK, mask
from flue._util.text import digest, from_json, in_json, to_json
from flue.interfaces.model import Request, Response
from flue.messages import AssistantMessage, Media, Message, ProviderBlock, Reasoning, Stop, Tokens, UserMessage, Value
from flue.runtime.tool_call import READ_RESULT

ROOT = "<project-root>"

_FORMAT = "flue-recording"
_PATH_START = r"(?:(?<![\w.-])|(?<=\\[nt]))"  # also after a line break that JSON has escaped
_PATH_END = r"(?![\w-]|\.\w)"
_CUT_MARKER = r"\[truncated: [^\]]*\]"
_CUT_MARGIN = 500  # characters next to a cut, which may hold half a path
_READ_THE_REST = rf'\nTo read the rest, call {READ_RESULT} with call_id "[^"\n]*"\.'


class Header(Value, frozen=True, tag=_FORMAT):
    """Begins what one command has recorded."""

    version: Literal[1, 2]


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
    """A digest of each image and document."""


class Call(Value, frozen=True):
    name: str
    arguments: str
    id: str = ""
    has_secret: bool = False
    """Whether a mask in the arguments stands for a secret that the model wrote, and was not itself written."""


class Assistant(Value, frozen=True, tag="assistant"):
    """A turn as part of the history. It has no call ids, because they depend on the order of parallel work."""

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
    provider_blocks: list[ProviderBlock] = []
    model: str = ""

    def as_history(self) -> Assistant:
        return Assistant(self.text, [Call(call.name, call.arguments) for call in self.calls])


class Rejection(Value, frozen=True, tag="rejection"):
    """A provider's error that makes the runtime rewrite the history."""

    kind: Literal["overflow", "images"]
    message: str
    model: str = ""


MessageLine = User | Assistant | Result
Reply = Answer | Rejection
Line = Header | ModelFacts | Instructions | Tool | Offer | Thread | MessageLine | Reply


def encode(line: Line) -> str:
    return to_json(msgspec.to_builtins(line, order="deterministic")).decode()


def is_recording(text: str) -> bool:
    """Whether a file that starts with `text` is a recording, of any version."""
    first_line = text.lstrip().partition("\n")[0]
    try:
        return from_json(first_line, dict[str, Any]).get("type") == _FORMAT
    except ValueError:
        return False


class EncodedRequest(NamedTuple):
    instructions: str
    tools: dict[str, str]
    messages: list[str]


class Encoder:
    """Makes lines that hold no secret and do not depend on where the project is."""

    def __init__(self, root: Path) -> None:
        self._root = str(root) if root != root.parent else None
        # By `id()`. Keeping the message too stops Python from giving its id to another object.
        self._encoded: dict[int, tuple[Message, str]] = {}

    def request(self, request: Request) -> EncodedRequest:
        specs = sorted(request.tools, key=lambda spec: spec.name)
        tools = [Tool(spec.name, self.clean(spec.description), self.clean(spec.parameters)) for spec in specs]
        messages = [message for message in request.messages if not _is_volatile(message)]
        for message in messages:
            if id(message) not in self._encoded:
                self._encoded[id(message)] = (message, encode(self._message(message)))
        return EncodedRequest(
            encode(Instructions(self.clean(request.instructions))),
            {tool.name: encode(tool) for tool in tools},
            [self._encoded[id(message)][1] for message in messages],
        )

    def answer(self, response: Response) -> Answer:
        parts = response.message.parts
        reasoning = "".join(part.text for part in parts if isinstance(part, Reasoning))
        blocks = [part for part in parts if isinstance(part, ProviderBlock)]
        return replace(
            self._text_and_calls(response.message),
            reasoning=self.clean(reasoning),
            model=response.message.model,
            stop=response.stop,
            tokens=response.tokens,
            provider_blocks=[ProviderBlock(self.clean(block.text), self.clean(block.vendor)) for block in blocks],
        )

    def clean(self, value: Any) -> Any:
        """A JSON value with its secrets masked and the project's root replaced."""
        if isinstance(value, str):
            if self._root and self._root in value:
                value = re.sub(_PATH_START + re.escape(self._root) + _PATH_END, ROOT, value)
            return mask(value)
        if isinstance(value, dict):
            return {key: self.clean(item) for key, item in value.items()}
        return [self.clean(item) for item in value] if isinstance(value, list) else value

    def _message(self, message: Message) -> MessageLine:
        if isinstance(message, AssistantMessage):
            return self._text_and_calls(message).as_history()
        text = self.clean(re.sub(_READ_THE_REST, "", message.text))  # that advice names a call id
        if isinstance(message, UserMessage):
            return User(text, [digest(part.data) for part in message.parts if isinstance(part, Media)])
        return Result(message.name, text, message.is_error, [digest(image.data) for image in message.images])

    def _text_and_calls(self, message: AssistantMessage) -> Answer:
        calls = []
        for call in message.calls:
            arguments = self.clean(call.arguments)
            calls.append(
                Call(call.name, arguments, call.id, has_secret=MASK in arguments and MASK not in call.arguments)
            )
        return Answer(text=self.clean(message.text), calls=calls)


def _is_volatile(message: Message) -> bool:
    return isinstance(message, UserMessage) and message.status == "volatile"


def match(recorded: str, actual: str, root: Path) -> bool:
    """Whether two lines are the same in the project at `root`, except for words that only one of them has masked."""
    # Under a longer root, less is left of a text with paths when it is cut to size.
    if recorded == actual or (ROOT in recorded and match_around_cuts(recorded, actual)):
        return True
    recorded = recorded.replace(ROOT, in_json(str(root)))
    actual = actual.replace(ROOT, in_json(str(root)))
    return recorded == actual or _match_masked(recorded, actual) or _match_masked(actual, recorded)


def match_around_cuts(first: str, second: str) -> bool:
    """Whether two lines were cut to size, and agree as far as both have text."""
    padding = " " * _CUT_MARGIN  # so that the two ends of a line are compared in full
    first_pieces = re.split(_CUT_MARKER, padding + first + padding)
    second_pieces = re.split(_CUT_MARKER, padding + second + padding)
    if len(first_pieces) == 1 or len(first_pieces) != len(second_pieces):
        return False
    pairs = (sorted(pair, key=len) for pair in zip(first_pieces, second_pieces, strict=True))
    return all((shorter[_CUT_MARGIN:-_CUT_MARGIN] or shorter) in longer for shorter, longer in pairs)


def _match_masked(masked: str, plain: str) -> bool:
    """Whether `plain` is `masked` with one word in the place of each mask."""
    first, *pieces = masked.split(MASK)
    if not pieces or not plain.startswith(first):
        return False
    word = r'[^\s"\\]*?'
    middle = "".join(f"(?>{word}{re.escape(piece)})" for piece in pieces[:-1])  # atomic groups never backtrack
    return bool(re.fullmatch(f"{middle}{word}{re.escape(pieces[-1])}", plain[len(first) :]))
