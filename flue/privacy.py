"""Keeps a task's text out of what is written down, also where a model or a harness repeats it."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flue.messages import Image

T = TypeVar("T")

LEFT_OUT = "[task]"

_DISTINCTIVE = 24  # shorter text could be part of a word, or a line that any file has
_NOT_PROSE = """agent artifacts binding call_id dropped harness id model name outcome parent paths status stop store
submission_id tool type uid"""
_IDENTIFIERS = frozenset(_NOT_PROSE.split())


class Concealer:
    """Replaces the task, as it stands or as JSON quotes it, and any long line of it."""

    def __init__(self, task: str) -> None:
        task = task.strip()
        self._forms = dict.fromkeys((json.dumps(task)[1:-1], json.dumps(task, ensure_ascii=False)[1:-1], task))
        self._lines = {line for line in map(str.strip, task.split("\n")) if len(line) >= _DISTINCTIVE}

    def __call__(self, text: str) -> str:
        for form in self._forms:
            if len(form) >= _DISTINCTIVE:
                text = text.replace(form, LEFT_OUT)
            elif form in text and any(map(str.isalpha, form)):  # a bare number is not an echo
                text = re.sub(rf"(?:(?<![A-Za-z\\])|(?<=\\[nt])){re.escape(form)}(?![A-Za-z])", LEFT_OUT, text)
        if self._lines:
            text = "\n".join(LEFT_OUT if line.strip() in self._lines else line for line in text.split("\n"))
        return text


def rewrite(value: T, change: Callable[[str], str]) -> T:
    """An event or a JSON value with `change` applied to its prose. Ids, names and outcomes stay as they are."""

    def walk(item: Any) -> Any:
        if isinstance(item, str):
            return change(item)
        if isinstance(item, Struct) and not isinstance(item, Image):
            names = (name for name in item.__struct_fields__ if name not in _IDENTIFIERS)
            return replace(item, **{name: walk(getattr(item, name)) for name in names})
        if isinstance(item, dict):
            return {key: walk(inner) for key, inner in item.items()}
        return type(item)(map(walk, item)) if type(item) in (list, tuple) else item

    rewritten: T = walk(value)
    return rewritten
