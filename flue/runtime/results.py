"""Typed results, and the tool `finish` through which the model hands one over."""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from flue._util.text import from_json, json_copy, to_json
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.messages import ToolSpec
from flue.runtime.history import Progress
from flue.schemas.schema import Schema
from flue.schemas.tidy import COMBINATORS

FINISH = "finish"

_REFERENCE_TO_ROOT = rb'"\$ref":"#(?=["/])(?!/\$defs/|/definitions/)'
_DESCRIPTION = "Hand over the final result. The task is not complete until you call this, and ends when you do."


class Handover(Struct, frozen=True):
    """A valid result, as JSON and as its Python type."""

    json: Any
    typed: Any


def finish_tool(schema: Schema) -> Tool:
    async def finish(arguments: dict[str, Any], context: ToolContext) -> Handover:
        try:
            return hand_over(schema, arguments)
        except ValueError as error:
            raise ToolError(f"The result is not valid: {error}. Call {FINISH} again with that corrected.") from None

    parameters = _wrapped(schema.schema) if _needs_wrapping(schema.schema) else schema.schema
    spec = ToolSpec(FINISH, _DESCRIPTION, {"type": "object"} | parameters)
    return Tool(spec, finish, read_only=True, durable=True, terminal=True, is_finish=True)


def hand_over(schema: Schema, arguments: dict[str, Any]) -> Handover:
    """The result in the arguments of `finish`. Raises ValueError."""
    if not _needs_wrapping(schema.schema) or (_is_object(schema.schema) and "value" not in arguments):
        return hand_over_value(schema, arguments)
    if "value" not in arguments:
        raise ValueError("Object missing required field `value`")
    if unknown := arguments.keys() - {"value"}:
        raise ValueError(f"unknown field `{min(unknown)}` (the only field is `value`)")
    return hand_over_value(schema, arguments["value"])


def hand_over_value(schema: Schema, value: Any) -> Handover:
    typed = schema.from_model(value)
    return Handover(json_copy(typed), typed)


def stored_result(stored: Any, progress: Progress, schema: Schema | None) -> Any:
    """The JSON result that an earlier process stored, as its Python type.

    It is built again from the model's own arguments, because the value may not survive a JSON round trip.
    """
    terminal = progress.terminal_call
    with suppress(ValueError):  # a stored result may be older than its type
        if schema and terminal and terminal[0].name == FINISH:
            return hand_over(schema, terminal[0].input).typed
        if schema:
            return schema.convert(stored)
    return stored


def _is_object(schema: dict[str, Any]) -> bool:
    return bool(schema.get("type", "object" if "properties" in schema else None) == "object")


def _needs_wrapping(schema: dict[str, Any]) -> bool:
    """Providers want a plain object at the root of a tool's schema, and refuse `anyOf` and the like there."""
    return not _is_object(schema) or any(key in schema for key in COMBINATORS)


def _wrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """`schema` as the one parameter `value`. Its definitions stay at the root, where references look for them."""
    schema = from_json(re.sub(_REFERENCE_TO_ROOT, rb"\g<0>/properties/value", to_json(schema)))
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in definitions}
    return {"properties": {"value": inner}, "required": ["value"]} | definitions
