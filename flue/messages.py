"""What a model is told and what it answers, in no vendor's format."""

import binascii
import functools
from typing import Any, Literal, Self

from msgspec import Struct, structs

from flue._util.text import from_json, to_json
from flue.errors import FlueError

IMAGE_BYTES = 20 * 2**20
DOCUMENT_BYTES = 20 * 2**20

Stop = Literal["end", "length", "refusal", "error"]


class Value(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """The base of everything that is stored or printed as JSON."""


class Text(Value, frozen=True, tag="text"):
    text: str
    vendor: dict[str, Any] | None = None
    """Opaque fields, such as a signature, that only the model that made them may get back."""


class Reasoning(Value, frozen=True, tag="reasoning"):
    text: str
    vendor: dict[str, Any] | None = None


class ProviderBlock(Value, frozen=True, tag="provider_block"):
    """The call or the result of a tool that the provider runs itself, such as a web search. flue never runs it."""

    text: str
    """One line for people. It is not part of the reply."""
    vendor: dict[str, Any] | None = None
    """The block in the vendor's format, if the model that made it takes it back."""


class ToolCall(Struct, omit_defaults=True, dict=True, tag="tool_call"):
    """A model's request to run a tool. A hook gets a copy, whose `args` it may change."""

    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, which may be empty or broken."""
    vendor: dict[str, Any] | None = None

    def parse(self) -> dict[str, Any]:
        """The arguments. Raises ValueError if they are not a JSON object."""
        parsed: dict[str, Any] | None = from_json(self.arguments.strip() or "{}", dict[str, Any] | None)
        return parsed or {}

    @property
    def input(self) -> dict[str, Any]:
        """The arguments as they are shown and sent back: an empty dict if they are broken."""
        try:
            return self.parse()
        except ValueError:
            return {}

    @functools.cached_property
    def args(self) -> dict[str, Any]:
        """The arguments as a dict."""
        return self.input

    def replace(self, *, args: dict[str, Any]) -> Self:
        """A copy of the call with other arguments."""
        return structs.replace(self, arguments=to_json(args).decode())


class Image(Value, frozen=True, tag="image"):
    media_type: str
    data: str
    """Base64."""

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the image") -> Self:
        """Checks the content and size, because a bad image in the history would fail every later request."""
        if len(data) > IMAGE_BYTES:
            raise FlueError("invalid_request", f"{name} is over {IMAGE_BYTES >> 20} MB; scale it down")
        if not (media_type := image_type(data)):
            raise FlueError("invalid_request", f"{name} is not a PNG, JPEG, GIF or WebP image; convert it to one")
        return cls(media_type, binascii.b2a_base64(data, newline=False).decode())


def image_type(data: bytes) -> str | None:
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    magic = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}
    return next((f"image/{kind}" for start, kind in magic.items() if data.startswith(start)), None)


class Document(Value, frozen=True, tag="document"):
    """A PDF."""

    media_type: str
    data: str
    """Base64."""
    name: str

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "document.pdf") -> Self:
        if len(data) > DOCUMENT_BYTES:
            raise FlueError("invalid_request", f"{name} is over {DOCUMENT_BYTES >> 20} MB; attach fewer pages")
        if not is_pdf(data):
            raise FlueError("invalid_request", f"{name} is not a PDF; convert it to one")
        return cls("application/pdf", binascii.b2a_base64(data, newline=False).decode(), name)


def is_pdf(data: bytes) -> bool:
    return data.startswith(b"%PDF-")


Media = Image | Document
UserPart = Text | Image | Document
AssistantPart = Text | Reasoning | ToolCall | ProviderBlock


class Attachment(Value, frozen=True):
    """A file sent with a message. Exactly one of `text`, `image` and `document` is set."""

    name: str
    text: str | None = None
    image: Image | None = None
    document: Document | None = None

    def part(self) -> UserPart:
        """The attachment as a part of a user's message."""
        return self.image or self.document or Text(f"<attachment name={self.name!r}>\n{self.text}\n</attachment>")

    @classmethod
    def of(cls, name: str, part: UserPart) -> Self:
        """The reverse of `part`."""
        if isinstance(part, Image):
            return cls(name, image=part)
        if isinstance(part, Document):
            return cls(name, document=part)
        return cls(name, part.text.partition("\n")[2].rpartition("\n")[0])


class UserMessage(Value, frozen=True, tag="user"):
    parts: tuple[UserPart, ...]
    status: Literal["recorded", "volatile"] | None = None
    """Set if the message comes from `use_status`, and not from the user. Recordings leave out a volatile one."""

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))


class AssistantMessage(Value, frozen=True, tag="assistant"):
    parts: tuple[AssistantPart, ...]
    model: str = ""
    binding: str = ""
    """The `binding` of the request that this turn answered. Empty once the history before the turn is rewritten."""

    @property
    def text(self) -> str:
        """The reply, without the commentary that some of OpenAI's models put before their final answer."""
        texts = [part for part in self.parts if isinstance(part, Text)]
        final = [part for part in texts if part.vendor and part.vendor.get("phase") == "final_answer"]
        return "".join(part.text for part in final or texts)

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ToolResult(Value, frozen=True, tag="tool"):
    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolResult


class ToolSpec(Value, frozen=True):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


class Tokens(Value, frozen=True):
    """What one model call used. `input` includes `cached` and `cache_written`; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    cost: float | None = None
