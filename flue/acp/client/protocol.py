"""The parts of ACP v1 that flue reads and writes. Harnesses leave out much, so nearly every field is optional."""

import os
import shutil
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from msgspec import field

from flue.authoring.mcp_connection import McpConnection
from flue.messages import Document, Text, Tokens, UserPart, Value

VERSION = 1

UPDATE = "session/update"
PERMISSION = "session/request_permission"
READ = "fs/read_text_file"
WRITE = "fs/write_text_file"

LOGIN_REQUIRED = -32000
NOT_FOUND = -32002
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
FAILED = -32603
CANCELLED = -32800


class RequestError(Exception):
    """Answers a harness's request with a JSON-RPC error."""

    def __init__(self, message: str, code: int = FAILED) -> None:
        super().__init__(message)
        self.code = code


class Error(Value, frozen=True):
    code: int | None = None
    message: str = ""
    data: Any = None


class Content(Value, frozen=True):
    """A content block, or what a tool call holds: a block, a diff or a terminal."""

    type: str = ""
    text: str | None = None
    content: "Content | None" = None
    path: str | None = None
    new_text: str | None = None


class CallUpdate(Value, frozen=True):
    """A field that is None has not changed."""

    tool_call_id: str = ""
    name: str | None = None
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    content: list[Content] | None = None
    locations: list[Content] | None = None
    raw_input: Any = None
    raw_output: Any = None


class PermissionOption(Value, frozen=True):
    option_id: str
    kind: str = ""


class PermissionRequest(Value, frozen=True):
    tool_call: CallUpdate = CallUpdate()
    options: list[PermissionOption] = []

    def option(self, *kinds: str) -> PermissionOption | None:
        """The option of the first of these kinds that is offered. Ids and order differ between harnesses."""
        return next((option for kind in kinds for option in self.options if option.kind == kind), None)


class ReadRequest(Value, frozen=True):
    path: str
    line: int | None = None
    limit: int | None = None


class WriteRequest(Value, frozen=True):
    path: str
    content: str


class Usage(Value, frozen=True):
    total_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    thought_tokens: int | None = None
    cached_read_tokens: int | None = None
    cached_write_tokens: int | None = None

    def tokens(self) -> Tokens:
        """ACP counts cached tokens as input, and thoughts as output. The total shows if a harness does otherwise."""
        input = self.input_tokens or 0
        output = self.output_tokens or 0
        thought = self.thought_tokens or 0
        cached = self.cached_read_tokens or 0
        written = self.cached_write_tokens or 0
        total = self.total_tokens or 0
        if total - input - output in (thought, thought + cached + written):
            output += thought
        return Tokens(max(input, total - output), output, cached, written)


class Meta(Value, frozen=True):
    usage: Usage | None = None


class Chunk(Value, frozen=True):
    content: Content = Content()
    meta: Any = field(default=None, name="_meta")


class PlanEntry(Value, frozen=True):
    content: str = ""
    status: str = "pending"


class Plan(Value, frozen=True):
    entries: list[PlanEntry] = []


class Cost(Value, frozen=True):
    amount: float
    currency: str = "USD"


class UsageUpdate(Value, frozen=True):
    cost: Cost | None = None


class PromptResult(Value, frozen=True):
    stop_reason: str | None = None
    usage: Any = None
    meta: Any = field(default=None, name="_meta")


class Capabilities(Value, frozen=True):
    load_session: bool | None = None
    prompt_capabilities: dict[str, Any] | None = None
    mcp_capabilities: dict[str, Any] | None = None
    session_capabilities: dict[str, Any] | None = None


class AgentInfo(Value, frozen=True):
    name: str | None = None
    version: str | None = None


class InitializeResult(Value, frozen=True):
    protocol_version: Any = None
    agent_capabilities: Capabilities | None = None
    agent_info: AgentInfo | None = None


class Choice(Value, frozen=True):
    """A config option, one of its values, or a group of values."""

    id: str | None = None
    category: str | None = None
    name: str | None = None
    value: str | None = None
    options: "list[Choice] | None" = None

    def values(self) -> dict[str, str | None]:
        """Maps each value of this option, also those in groups, to its name."""
        below = {value: name for option in self.options or () for value, name in option.values().items()}
        return below if self.value is None else {self.value: self.name}


class Modes(Value, frozen=True):
    current_mode_id: str | None = None
    available_modes: list[Choice] = []


class Session(Value, frozen=True):
    session_id: str | None = None
    config_options: list[Choice] | None = None
    modes: Modes | None = None


def permission_result(option: PermissionOption | None) -> dict[str, Any]:
    return {"outcome": {"outcome": "selected", "optionId": option.option_id} if option else {"outcome": "cancelled"}}


def content_block(part: UserPart) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Document):
        resource = {"uri": f"attachment:{quote(part.name)}", "mimeType": part.media_type, "blob": part.data}
        return {"type": "resource", "resource": resource}
    return {"type": "image", "mimeType": part.media_type, "data": part.data}


def mcp_server(connection: McpConnection) -> dict[str, Any]:
    if connection.url:
        return {"type": "http", "name": connection.name, "url": connection.url, "headers": _pairs(connection.headers)}
    program, *arguments = connection.command
    found = shutil.which(program)  # the protocol asks for an absolute path
    command = os.path.abspath(found) if found else program
    return {"name": connection.name, "command": command, "args": arguments, "env": _pairs(connection.env)}


def _pairs(mapping: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in mapping.items()]
