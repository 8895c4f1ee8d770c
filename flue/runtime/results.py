"""Typed results: the tool `finish`, and the tries that the model gets."""

import re
from typing import Any

from msgspec import Struct

from flue._util.text import from_json, json_copy, to_json
from flue.authoring.render import AgentSpec
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.errors import FlueError
from flue.messages import ToolSpec
from flue.schemas.schema import Schema
from flue.schemas.tidy import COMBINATORS

FINISH = "finish"
TRIES = 3

_INTO_THE_ROOT = rb'"\$ref":"#(?=["/])(?!/\$defs/|/definitions/)'
_DESCRIPTION = "Hand over the final result. The task is not complete until you call this, and ends when you do."


class Handover(Struct, frozen=True):
    """What `finish` returns: a valid result, as JSON and as its type."""

    json: Any
    typed: Any


class ResultTries:
    def __init__(self) -> None:
        self._problems: list[str] = []

    def tool(self, render: AgentSpec) -> dict[str, Tool]:
        if not (shape := render.result):
            return {}
        if FINISH in render.tools:
            raise FlueError("agent_error", f"duplicate tool name {FINISH!r}: the typed result needs it; rename yours")

        async def finish(arguments: dict[str, Any], context: ToolContext) -> Handover:
            try:
                handover = hand_over(shape, arguments)
            except ValueError as error:
                raise ToolError(f"The result is not valid: {error}. Call {FINISH} again with that corrected.") from None
            self._problems.clear()
            return handover

        schema = _box(shape.schema) if _needs_box(shape.schema) else shape.schema
        spec = ToolSpec(FINISH, _DESCRIPTION, {"type": "object"} | schema)
        return {FINISH: Tool(spec, finish, read_only=True, durable=True, terminal=True, on_error=self._problems.append)}

    def remind(self) -> str:
        self._problems.append(f"it ended its turn without calling {FINISH}")
        self.check()
        return f"You have not handed over the result. Call the tool {FINISH} with it now."

    def check(self) -> None:
        if len(self._problems) >= TRIES:
            message = f"the model gave no valid result in {TRIES} tries. The last: {self._problems[-1]}"
            raise FlueError("result_invalid", message)


def hand_over(shape: Schema, arguments: dict[str, Any]) -> Handover:
    """The result in the arguments of `finish`. Raises ValueError."""
    boxed = _needs_box(shape.schema)
    if not _is_object(shape.schema) and "value" not in arguments:
        raise ValueError("Object missing required field `value`")
    typed = shape.convert(arguments.get("value", arguments) if boxed else arguments)
    handover = Handover(json_copy(typed), typed)
    if not boxed:
        _refuse_if_all_dropped(arguments, shape.schema, handover.json)
    return handover


def _is_object(schema: dict[str, Any]) -> bool:
    return bool(schema.get("type", "object" if "properties" in schema else None) == "object")


def _needs_box(schema: dict[str, Any]) -> bool:
    """Providers want an object at the root, with no alternatives beside it."""
    return not _is_object(schema) or any(key in schema for key in COMBINATORS)


def _box(schema: dict[str, Any]) -> dict[str, Any]:
    """`schema` as the one parameter `value`. Its definitions stay at the root, where references look for them."""
    schema = from_json(re.sub(_INTO_THE_ROOT, rb"\g<0>/properties/value", to_json(schema)))
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    inner = {key: value for key, value in schema.items() if key not in definitions}
    return {"properties": {"value": inner}, "required": ["value"]} | definitions


def _refuse_if_all_dropped(arguments: dict[str, Any], schema: dict[str, Any], kept: Any) -> None:
    """Types ignore unknown fields, so one whose fields all have defaults would take anything for a result."""
    fields = schema.get("properties", {})
    if arguments and fields and not any(name in fields or name in kept for name in arguments):
        raise ValueError(f"it has none of the fields {', '.join(fields)}")
