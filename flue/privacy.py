"""Keeps a task's text out of the store and the audit, also where a model or a harness repeats it."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flue.events import Record, Settled
from flue.messages import Media

T = TypeVar("T")

LEFT_OUT = "[task]"

_SHORTEST_LINE = 24  # shorter text could be part of a word, or a line that any file has
_LINES_SEARCHED = 100  # each costs a pass over every text
_WORD_START = r"(?:(?<![A-Za-z\\])|(?<=\\[nt]))"  # not within a JSON escape, but maybe after one
_WORD_END = r"(?![A-Za-z])"
_IDENTIFIER_FIELDS = """agent artifacts binding call_id dropped harness id model name outcome parent paths status
reminder stop store submission_id tool type uid"""
_IDENTIFIERS = frozenset(_IDENTIFIER_FIELDS.split())


class Concealer:
    """Replaces the task and its long lines, as they stand or as JSON quotes them.

    The first hundred long lines are found anywhere in a text. The others are found only on a line of their own.
    """

    def __init__(self, task: str) -> None:
        lines = [line for line in map(str.strip, task.split("\n")) if len(line) >= _SHORTEST_LINE]
        searched = sorted([task.strip(), *lines[:_LINES_SEARCHED]], key=len, reverse=True)
        self._forms = dict.fromkeys(form for text in searched for form in _forms_of(text))
        self._other_lines = set(lines[_LINES_SEARCHED:])
        self._quotable = [LEFT_OUT, *self._forms, *lines[_LINES_SEARCHED:]]

    def __call__(self, text: str) -> str:
        for form in self._forms:
            if len(form) >= _SHORTEST_LINE:
                text = text.replace(form, LEFT_OUT)
            elif form in text and any(map(str.isalpha, form)):  # a bare number is not an echo
                text = re.sub(_WORD_START + re.escape(form) + _WORD_END, LEFT_OUT, text)
        if self._other_lines:
            text = "\n".join(LEFT_OUT if line.strip() in self._other_lines else line for line in text.split("\n"))
        return text

    def quotes_in(self, text: str) -> list[int]:
        """What each placeholder in the concealed `text` stands for, as numbers that mean nothing without the task."""
        quotes = []
        before, *gaps = self(text).split(LEFT_OUT)
        position = len(before)
        for gap in gaps:
            fitting = [quote for quote in self._quotable if text.startswith(quote + gap, position)]
            if not fitting:
                break
            quote = max(fitting, key=len)
            quotes.append(self._quotable.index(quote))
            position += len(quote + gap)
        return quotes

    def restore(self, concealed: str, quotes: list[int]) -> str:
        numbers = iter(quotes)
        return re.sub(re.escape(LEFT_OUT), lambda _: self._quotable[next(numbers, 0)], concealed)


def conceal_record(record: Record, concealer: Concealer) -> Record:
    """The outcome also notes what each placeholder stood for, so that a repeat of the key can restore the reply."""
    concealed = rewrite(record, concealer)
    if isinstance(record, Settled) and isinstance(concealed, Settled):
        return replace(concealed, quotes=concealer.quotes_in(record.envelope.reply))
    return concealed


def _forms_of(text: str) -> tuple[str, ...]:
    return json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], text


def rewrite(value: T, change: Callable[[str], str]) -> T:
    """An event or a JSON value with `change` applied to its prose. Ids, names and outcomes stay as they are."""

    def walk(item: Any) -> Any:
        if isinstance(item, str):
            return change(item)
        if isinstance(item, Struct) and not isinstance(item, Media):
            names = (name for name in item.__struct_fields__ if name not in _IDENTIFIERS)
            return replace(item, **{name: walk(getattr(item, name)) for name in names})
        if isinstance(item, dict):
            return {key: walk(inner) for key, inner in item.items()}
        return type(item)(map(walk, item)) if type(item) in (list, tuple) else item

    rewritten: T = walk(value)
    return rewritten
