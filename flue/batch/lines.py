"""From the lines of the input to jobs, with the ids and keys that make a batch safe to repeat."""

import json
import sqlite3
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from msgspec import UNSET, Struct

from flue._util.text import digest, fix_surrogates, one_line
from flue.batch.source import Source
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.inputs import decode_text, parse_json
from flue.messages import Attachment
from flue.runtime.options import RunInput, checked_name

_FIELDS = ("message", "id", "data", "key")
_SHAPE = 'Each line is one whole JSON object, such as {"message": "Hi"}'


class Line(Struct, frozen=True):
    number: int
    work: RunInput | Envelope
    """A job, or the envelope of a line that cannot be one."""
    size: int = 0
    shared: bool = False
    """It names its conversation, so other lines may name the same."""


class BatchKey:
    """Names each line after its content and occurrence, so that adding or moving lines renames no other."""

    def __init__(self, key: str) -> None:
        self.key = checked_name("--key", key) or ""
        self._seen = sqlite3.connect("")  # a temporary table, which spills to disk as it grows
        self._seen.execute("CREATE TABLE seen (content TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")

    def complete(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Add the id and the key that the line lacks."""
        if "id" in fields and "key" in fields:
            return fields
        content = digest(json.dumps(fields, sort_keys=True))
        (times,) = self._seen.execute("SELECT times FROM seen WHERE content = ?", (content,)).fetchone() or (0,)
        self._seen.execute("REPLACE INTO seen VALUES (?, ?)", (content, times + 1))
        name = f"{self.key[:64]}-{digest([self.key, content, times])[:24]}"
        return {"id": name, "key": name} | fields


class Reader:
    def __init__(self, source: Source, key: str | None, attachments: tuple[Attachment, ...]) -> None:
        self.source, self._attachments = source, attachments
        self._key = None if key is None else BatchKey(key)
        self._blank = 0

    def total(self) -> int | None:
        """How many envelopes the batch will give, as far as can be told yet."""
        length = self.source.length
        return length and length - self._blank

    async def lines(self) -> AsyncGenerator[Line]:
        number = 0
        async with aclosing(self.source.lines()) as lines:
            async for data in lines:
                number += 1
                if isinstance(data, FlueError):
                    yield Line(number, Envelope.unadmitted(data))
                elif line := self._parse(number, data):
                    yield line
                else:
                    self._blank += 1

    def _parse(self, number: int, data: bytes) -> Line | None:
        id = None
        try:
            if not (text := decode_text(data, "the line", "invalid_request", "surrogateescape").strip()):
                return None
            fields = _fields(text)
            id = _name(fields, "id")
            _check(fields)
            if self._key:
                fields = self._key.complete(fields)
            if "key" in fields and "id" not in fields:
                raise _invalid('a "key" belongs to a conversation; give the line an "id", or the batch a --key')
            job = RunInput(
                message=fields["message"],
                attachments=self._attachments,
                id=fields.get("id"),
                data=fields.get("data", UNSET),
                key=fields.get("key"),
            )
        except FlueError as error:
            return Line(number, Envelope.unadmitted(_invalid(error.message), id))
        return Line(number, job, len(data), shared=id is not None)


def _fields(text: str) -> dict[str, Any]:
    """The line's object. A null is the same as no field, as when jq finds none."""
    try:
        value = parse_json(text, "the line", "invalid_request")
    except FlueError as error:
        raise _invalid(f"{error.message}. {_SHAPE}") from None
    if not isinstance(value, dict):
        advice = "; `jq -c '.[]'` turns an array into lines" if isinstance(value, list) else ""
        raise _invalid(f"the line is not an object. {_SHAPE}{advice}")
    return {name: field for name, field in value.items() if field is not None or name not in _FIELDS}


def _check(fields: dict[str, Any]) -> None:
    if unknown := [name for name in fields if name not in _FIELDS]:
        name = one_line(fix_surrogates(unknown[0]), 60)
        raise _invalid(
            f"the line has the unknown field {name!r}. The fields are message, id, data and"
            ' key; put anything else inside "data"'
        )
    if not isinstance(fields.get("message"), str):
        raise _invalid(f'the line needs a "message" that is text. {_SHAPE}')
    _name(fields, "key")
    _check_unicode(fields, "data")


def _name(fields: dict[str, Any], field: str) -> str | None:
    """Check an id or a key. A whole number, such as an issue's, is replaced by its digits."""
    if field in fields:
        _check_unicode(fields, field)
        value = fields[field]
        fields[field] = checked_name(f'"{field}"', str(value) if type(value) is int else value)
    return fields.get(field)


def _check_unicode(fields: dict[str, Any], field: str) -> None:
    """Only a message is mended: two ids that were mended alike would share a conversation."""
    if fix_surrogates(text := json.dumps(fields.get(field), ensure_ascii=False)) != text:
        raise _invalid(f'"{field}" is not UTF-8 text (it may be in a Windows code page); save the input as UTF-8')


def _invalid(message: str) -> FlueError:
    return FlueError("invalid_request", message)
