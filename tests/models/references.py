"""Holds a request's body against the vendors' own SDK types, and against the rules that no type expresses."""

import collections.abc
import json
import re
import types
import typing
from functools import cache

import typing_extensions

from tests.support.model import history_fault

NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
# Fields that compatible servers add to Chat Completions.
CHAT_EXTENSIONS = {"reasoning_content", "reasoning", "reasoning_details"}

hints = cache(lambda type: typing_extensions.get_type_hints(type, include_extras=True))


def faults(value, type, path="$"):
    """Why `value` is not of an SDK's type. Unlike the SDKs and pydantic, this refuses unknown fields."""
    origin, arguments = typing.get_origin(type), typing.get_args(type)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return faults(value, arguments[0], path)
    if isinstance(type, typing_extensions.TypeAliasType):
        return faults(value, type.__value__, path)
    if origin in (typing.Union, types.UnionType):
        options = [faults(value, option, path) for option in arguments]
        # Report the option that came nearest: one that the value at least has the outline of.
        return min(options, key=lambda found: (bool(found) and found[0].startswith(f"{path} "), len(found)))
    if origin in (typing.Literal, typing_extensions.Literal):
        return [] if value in arguments else [f"{path} is not one of {arguments}"]
    if typing_extensions.is_typeddict(type) and isinstance(value, dict):
        fields = hints(type)
        missing = [name for name, hint in fields.items() if typing.get_origin(hint) is typing.Required]
        found = [f"{path}.{name} is missing" for name in missing if name not in value]
        for name, item in value.items():
            found += faults(item, fields[name], f"{path}.{name}") if name in fields else [f"{path}.{name} is unknown"]
        return found
    if origin is dict and isinstance(value, dict):
        return [fault for name, item in value.items() for fault in faults(item, arguments[1], f"{path}.{name}")]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        return [fault for index, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}[{index}]")]
    plain = type in (str, int, float, bool, types.NoneType) and isinstance(
        value, int | float if type is float else type
    )
    return [] if plain or type is object else [f"{path} is not {type}"]


def check_chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    messages = [{name: item[name] for name in item.keys() - CHAT_EXTENSIONS} for item in body["messages"]]
    assert not (found := faults(body | {"messages": messages}, CompletionCreateParamsStreaming)), found
    assert not (fault := history_fault(messages)), fault
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        assert 0 < len(call["id"]) <= 40 and re.fullmatch(NAME, call["function"]["name"])


def check_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    assert not (found := faults(body, ResponseCreateParamsStreaming)), found
    items = body["input"]
    calls = [item for item in items if item["type"] == "function_call"]
    assert [call["call_id"] for call in calls] == [item["call_id"] for item in items if "output" in item]
    for call in calls:
        assert len(call["call_id"]) <= 64 and re.fullmatch(NAME, call["name"])
        assert isinstance(json.loads(call["arguments"]), dict) and call.get("id", "fc").startswith("fc")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item["type"] == "reasoning":
            assert item["encrypted_content"] and "id" in following


def check_anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    assert not (found := faults(body, MessageCreateParamsStreaming)), found
    waiting = []
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert blocks and message["role"] == ("user", "assistant")[index % 2]
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", id) for id in waiting)
        for block in blocks:
            assert block.get("text", "-").strip() and block.get("signature", "-")
            assert re.fullmatch(NAME, block.get("name", "none"))
            assert not block.get("is_error") or isinstance(block["content"], str)
    assert not waiting and json.dumps(body).count('"cache_control"') <= 4


def check_gemini(body):
    from google.genai import types as genai

    assert body.keys() <= {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig"}
    shapes = [(genai.Content, item) for item in (*body["contents"], body.get("systemInstruction", {}))]
    shapes += [(genai.Tool, tool) for tool in body.get("tools", ())]
    shapes.append((genai.ToolConfig, body.get("toolConfig", {})))
    for shape, value in (*shapes, (genai.GenerationConfig, body.get("generationConfig", {}))):
        shape.model_validate_json(json.dumps(value))  # these refuse unknown fields
    waiting = []
    for content in body["contents"]:
        parts = content["parts"]
        assert parts and all(part.get("text", "-").strip() or "thoughtSignature" in part for part in parts)
        if waiting:
            assert [(part["functionResponse"].get("id"), part["functionResponse"]["name"]) for part in parts] == waiting
        calls = [part for part in parts if "functionCall" in part]
        waiting = [(part["functionCall"].get("id"), part["functionCall"]["name"]) for part in calls]
        assert all(re.fullmatch(NAME, name) for _, name in waiting)
        assert not calls or "id" not in calls[0]["functionCall"] or calls[0]["thoughtSignature"]
    assert not waiting


CHECKS = {
    "openai-chat": check_chat,
    "openai-responses": check_responses,
    "anthropic": check_anthropic,
    "gemini": check_gemini,
}
