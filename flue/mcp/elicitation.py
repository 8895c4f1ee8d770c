"""A server's questions to the user: asked if somebody is there, or else answered with the defaults or declined."""

from collections.abc import Callable
from typing import Any

from mcp import types

from flue._util.redaction import mask
from flue._util.text import from_json, one_line, printable
from flue.toolset import DECLINE, AskUser

_ATTEMPTS = 3
_WIDTH = 2000
_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class _NoAnswer(Exception):
    """Ends a form early. Its argument is the action to report: "decline" or "cancel"."""


async def answer_elicitation(
    server: str, request: types.ElicitRequestParams, ask_user: AskUser | None, log: Callable[[str], object]
) -> types.ElicitResult:
    introduction = f"MCP server {server!r} asks: {_clean(request.message)}"
    schema = request.requested_schema if isinstance(request, types.ElicitRequestFormParams) else {}
    fields: dict[str, dict[str, Any]] = schema.get("properties") or {}
    required = set(schema.get("required") or ()) & set(fields)
    if isinstance(request, types.ElicitRequestURLParams):
        introduction += f" Open {_clean(request.url)} in your browser."

    if ask_user is None:
        defaults = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
        # A form without defaults may be a bare "Are you sure?", and accepting it would be the user's yes.
        if defaults and required <= set(defaults):
            log(f"{introduction} (nobody can be asked, so the defaults were sent)")
            return types.ElicitResult(action="accept", content=defaults)
        log(f"{introduction} (nobody can be asked, so it was declined)")
        return types.ElicitResult(action="decline")

    try:
        if fields:
            content = await _fill_form(f"{introduction} ({DECLINE} declines)", fields, required, ask_user)
            return types.ElicitResult(action="accept", content=content)
        if not _BOOLEANS.get((await _ask(ask_user, f"{introduction} Continue? [y/N]")).lower()):
            return types.ElicitResult(action="decline")
        return types.ElicitResult(action="accept", content={} if request.mode == "form" else None)
    except _NoAnswer as ending:
        return types.ElicitResult(action=ending.args[0])


async def _fill_form(
    introduction: str, fields: dict[str, dict[str, Any]], required: set[str], ask_user: AskUser
) -> dict[str, Any]:
    content = {}
    preface = f"{introduction} "
    for name, field in fields.items():
        for _ in range(_ATTEMPTS):
            typed = await _ask(ask_user, preface + _question(name, field, name in required))
            try:
                value = _parse(typed, field) if typed else field.get("default")
                if value is None and name in required:
                    raise ValueError("An answer is required")
                break
            except ValueError as error:
                preface = f"{_clean(str(error))}. "
        else:
            raise _NoAnswer("cancel")
        preface = ""
        if value is not None:
            content[name] = value
    return content


async def _ask(ask_user: AskUser, question: str) -> str:
    typed = await ask_user(question)
    if typed is None:
        raise _NoAnswer("cancel")
    if typed.strip() == DECLINE:
        raise _NoAnswer("decline")
    return typed.strip()


def _question(name: str, field: dict[str, Any], required: bool) -> str:
    hints = [field["description"].rstrip(".")] if field.get("description") else []
    if field.get("type") == "boolean":
        hints.append("y or n")
    elif field.get("type") == "array":
        hints.append(f"any of {', '.join(_choices(field.get('items', {})))}, with commas")
    elif choices := _choices(field):
        hints.append(f"one of {', '.join(choices)}")
    if field.get("default") is not None:
        hints.append(f"default: {field['default']}")
    elif not required:
        hints.append("optional")
    label = field.get("title") or name
    return _clean(f"{label} [{'; '.join(hints)}]:" if hints else f"{label}:")


def _choices(field: dict[str, Any]) -> dict[str, str]:
    """Maps the title of each choice to its value. The protocol has three ways to list them."""
    if options := field.get("oneOf") or field.get("anyOf"):
        return {option.get("title") or option["const"]: option["const"] for option in options}
    values = field.get("enum", [])
    return dict(zip(field.get("enumNames") or values, values, strict=False))


def _parse(typed: str, field: dict[str, Any]) -> Any:
    """The value that the user meant. Raises ValueError if it does not fit the field."""
    import jsonschema

    value: Any
    match field.get("type"):
        case "boolean":
            value = _BOOLEANS.get(typed.lower(), typed)
        case "integer" | "number":
            try:
                value = from_json(typed, int | float)
            except ValueError:
                raise ValueError(f"{typed!r} is not a number") from None
        case "array":
            choices = _choices(field.get("items", {}))
            value = [choices.get(item.strip(), item.strip()) for item in typed.split(",")]
        case _:
            value = _choices(field).get(typed, typed)
    # Only the keywords of the protocol's forms are checked: a `$ref` would have the validator fetch a URL.
    limits = ("type", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "format")
    checked = {keyword: field[keyword] for keyword in limits if keyword in field}
    if choices := _choices(field):
        checked["enum"] = list(choices.values())
    if choices := _choices(field.get("items", {})):
        checked["items"] = {"enum": list(choices.values())}
    validator = jsonschema.Draft202012Validator(checked, format_checker=jsonschema.FormatChecker())
    for error in validator.iter_errors(value):
        raise ValueError(error.message)
    return value


def _clean(text: str) -> str:
    """A server's words, fit for one line of a terminal."""
    return one_line(printable(mask(text)), _WIDTH)
