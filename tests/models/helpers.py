"""Models, requests and streams, without a server."""

import json
import os
from unittest import mock

from msgspec.structs import replace

from flue._util.text import to_json
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult, ToolSpec, UserMessage
from flue.models.http.sse import EventParser
from flue.models.protocols.reading import feed
from flue.models.protocols.stops import broke_off
from flue.models.providers import connect, find_target
from flue.models.providers.vendors import BUILT_IN
from flue.project.config import Config
from tests.support import wire

MODELS = {protocol: wire.environment(protocol, "")["FLUE_MODEL"] for protocol in wire.PROTOCOLS}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
IMAGE = Image.from_bytes(PNG)
LOOK = ToolSpec("look", "Look at a thing.", {"type": "object", "properties": {"at": {"type": "string"}}})
BINDING = "first render"


def model_named(name):
    provider, _, id = MODELS.get(name, name).partition("/")
    known = BUILT_IN[provider]
    variables = {known.url_variables[0]: "http://127.0.0.1:9/v1", known.key_variables[0]: wire.KEY}
    with mock.patch.dict(os.environ, variables, clear=True):
        return connect(f"{provider}/{id}", find_target(known, id), Config())


def user(*parts):
    return UserMessage(tuple(Text(part) if isinstance(part, str) else part for part in parts))


def request(*messages, instructions="Be brief.", tools=(LOOK,), binding=BINDING, **options):
    return Request(instructions, tools, messages or (user("hi"),), cache_key="inst_1", binding=binding, **options)


def body(model, *messages, **options):
    """What would be posted."""
    model = model_named(model) if isinstance(model, str) else model
    return json.loads(to_json(model.body(request(*messages, **options))[1]))


def read(model, pieces, draft=None):
    """The turn in a response's body, which arrives in these pieces."""
    model, draft, parser = model_named(model) if isinstance(model, str) else model, draft or Draft(), EventParser()
    next(reader := model.read(draft))
    for piece in (*filter(None, pieces), b""):
        if feed(reader, filter(None, parser.feed(piece))):
            return draft
    if not feed(reader, [b""]):
        raise broke_off()
    return draft


def read_events(model, *events):
    return read(model, [wire.encode(events)])


def stored(name, draft):
    """The message that the runtime would store, with ids for the calls that came without."""
    parts = [
        replace(part, id=f"given_{index}") if isinstance(part, ToolCall) and not part.id else part
        for index, part in enumerate(draft.parts())
    ]
    return AssistantMessage(tuple(parts), name, BINDING)


def turn_of(name, events):
    return stored(MODELS.get(name, name), read_events(name, *events))


def full_history(protocol, name=None):
    """Images, signed reasoning, parallel calls, an error, and a user who speaks twice straight after the results."""
    calls = [("look", {"at": "sky"}), ("look", {"at": "sea"})]
    first = turn_of(name or protocol, wire.events(protocol, ["Let me look."], calls, "I should look.", "c2lnbmVk"))
    sky, sea = first.calls
    return (
        user("What is this?", IMAGE),
        first,
        ToolResult(sky.id, "look", "blue", images=(IMAGE,)),
        ToolResult(sea.id, "look", "too dark", is_error=True, images=(IMAGE,)),
        user("Go on."),
        user("Please."),
        turn_of(name or protocol, wire.events(protocol, ["It is blue."], (), "So it is blue.", "c2Vjb25k")),
        user("Thanks."),
    )


def untidy_history():
    """What small models and gateways leave behind."""
    calls = (
        ToolCall("functions.look:0", "functions.look", '{"at": "a'),
        ToolCall("x" * 200, "", ""),
        ToolCall("0", "9 lives", "[1]"),
    )
    return (
        user(" ", "hi"),
        AssistantMessage((Reasoning("unsigned"), Text("\n\n"), *calls), "gateway/small", BINDING),
        *(ToolResult(call.id, call.name, "") for call in calls),
        user("\n"),
    )
