"""A tool's schema may come from any type or MCP server. These functions turn it into what the vendors accept."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from flue._util.text import from_json, to_json
from flue.messages import ToolSpec
from flue.schemas.tidy import COMBINATORS, VALUE_KEYWORDS

Schema = dict[str, Any]

_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_PATTERN_KEYWORDS = ("pattern", "patternProperties", "propertyNames", "format")


def function(tool: ToolSpec, *, plain: bool = False) -> Schema:
    """A tool as OpenAI's protocols declare it."""
    return {"name": tool.name, "description": tool.description, "parameters": parameters(tool, plain=plain)}


def parameters(tool: ToolSpec, *, plain: bool = False, takes_const: bool = True) -> Schema:
    """`plain` leaves out patterns and formats. The arguments of a call are still checked against the whole schema."""
    return _parameters(to_json(tool.parameters), plain, takes_const)


@lru_cache(4096)
def _parameters(encoded: bytes, plain: bool, takes_const: bool) -> Schema:
    schema: Schema = _everywhere(_with_items, _single_object(from_json(encoded)))
    if plain:
        schema = _everywhere(_without_patterns, schema)
    return schema if takes_const else _everywhere(_without_const, schema)


def _single_object(schema: Schema) -> Schema:
    """Alternatives at the root become one object that fits them all."""
    variants: dict[str, list[Any]] = {}
    required = _required(schema)
    for word in COMBINATORS:
        branches = [_resolved(branch, schema) for branch in schema.get(word) or () if isinstance(branch, dict)]
        for branch in branches:
            for name, field in (branch.get("properties") or {}).items():
                if field not in variants.setdefault(name, []):
                    variants[name].append(field)
            needed = [branch] if word == "allOf" else branches
            required += [name for name in _required(branch) if all(name in _required(each) for each in needed)]
    properties = {name: fields[0] if len(fields) == 1 else {"anyOf": fields} for name, fields in variants.items()}
    plain = {word: value for word, value in schema.items() if word not in COMBINATORS}
    plain |= {"type": "object", "properties": properties | (schema.get("properties") or {})}
    return plain | ({"required": list(dict.fromkeys(required))} if required else {})


def _required(schema: Schema) -> list[str]:
    return list(names) if isinstance(names := schema.get("required"), list) else []


def _resolved(branch: Schema, root: Schema) -> Schema:
    match str(branch.get("$ref")).split("/"):
        case ["#", group, name] if isinstance(referred := root.get(group, {}).get(name), dict):
            return referred
    return branch


def _with_items(node: Schema) -> Schema:
    """OpenAI refuses an array without `items`, and Anthropic a tuple in the notation of draft 7."""
    if isinstance(items := node.get("items"), list):
        node["prefixItems"] = items
        node.pop("additionalItems", None)
    kind = node.get("type")
    if not isinstance(items, dict) and ("items" in node or "array" in (kind if isinstance(kind, list) else [kind])):
        node["items"] = {}
    return node


def _without_const(node: Schema) -> Schema:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    return node


def _without_patterns(node: Schema) -> Schema:
    if "patternProperties" in node:  # or the names that matched a pattern would now be forbidden
        node.pop("additionalProperties", None)
    return {word: value for word, value in node.items() if word not in _PATTERN_KEYWORDS}


def _everywhere(change: Callable[[Schema], Schema], node: Any) -> Any:
    if isinstance(node, list):
        return [_everywhere(change, item) for item in node]
    if not isinstance(node, dict):
        return node
    written: Schema = {}
    for word, value in node.items():
        if word in _MAPS and isinstance(value, dict):  # whose keys are names, not keywords
            written[word] = {name: _everywhere(change, inner) for name, inner in value.items()}
        else:
            written[word] = value if word in VALUE_KEYWORDS else _everywhere(change, value)
    return change(written)
