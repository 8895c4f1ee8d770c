"""A message that is built from a row's fields."""

import re
from collections.abc import Collection
from typing import Any

from flue._util.text import to_json
from flue.errors import FlueError

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


class Template:
    """`{name}` is a field, `{name.inner}` a field of an object, and `{{` and `}}` are braces."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.names = list(dict.fromkeys(match[1].strip() for match in _TOKEN.finditer(text) if match[1]))
        if not self.names:
            problem = "the template names no field, so every row would get the same message"
            raise FlueError("usage_error", f'{problem}; write it as in -m "Triage this: {{title}}"')
        if any(name.casefold().partition(".")[0] == "expected" for name in self.names):
            raise FlueError("usage_error", "the template would show the model the expected answer; drop {expected}")

    def missing_from(self, fields: Collection[str]) -> list[str]:
        """The names that a row with these fields could not fill."""
        return [name for name in self.names if _spelling_in(fields, name) is None]

    def finds_nothing_in(self, fields: dict[str, Any]) -> bool:
        return not any(_as_text(_look_up(name, fields)).strip() for name in self.names)

    def fill(self, fields: dict[str, Any]) -> str:
        """Raises KeyError with the name of a field that the row lacks."""

        def replacement(token: re.Match[str]) -> str:
            return _as_text(_look_up(token[1].strip(), fields)) if token[1] else token[0][0]

        return _TOKEN.sub(replacement, self._text)


def _spelling_in(fields: Collection[str], name: str) -> str | None:
    """The field with exactly this name, or else the only one that differs from it in letter case."""
    if name in fields:
        return name
    alike = [field for field in fields if field.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def _look_up(name: str, fields: dict[str, Any]) -> Any:
    value: Any = fields
    for step in [name] if _spelling_in(fields, name) else name.split("."):
        if value is None:
            break
        spelling = _spelling_in(value, step) if isinstance(value, dict) else None
        if spelling is None:
            raise KeyError(name)
        value = value[spelling]
    return value


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value).decode()
