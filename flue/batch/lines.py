"""From the rows of the input to jobs, with the ids and keys that make a batch safe to repeat."""

import asyncio
import functools
import json
import sqlite3
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from msgspec import UNSET, Struct

from flue._util.concurrency import call_on, in_thread
from flue._util.text import digest, fix_surrogates, one_line
from flue.batch.rows.formats import MEANINGFUL_COLUMNS, missing_field, read_rows
from flue.batch.rows.row import Row, invalid
from flue.batch.rows.template import Template
from flue.batch.source import Source
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.messages import Attachment
from flue.runtime.options import RunInput, checked_name

_JOB_FIELDS = ("message", "id", "data", "key")
_FIELDS = (*_JOB_FIELDS, "meta", "expected")
_ROWS_AHEAD = 64
_USUAL_ROW_BYTES = 2**14


class Line(Struct, frozen=True):
    number: int
    work: RunInput | Envelope
    """A job, or the envelope of a line that cannot be one."""
    size: int = 0
    shared: bool = False
    """It names its conversation, so other lines may name the same."""
    meta: Any = UNSET
    """Copied to the line's envelope. The model never sees it, or `expected`."""
    expected: Any = UNSET
    is_from_table: bool = False
    """`expected` is the text of a cell, not a JSON value."""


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
    def __init__(
        self,
        source: Source,
        key: str | None,
        attachments: tuple[Attachment, ...],
        template: str | None = None,
        *,
        new: bool = False,
    ) -> None:
        """`template` builds each message from the row's fields. With `new`, no line may continue a conversation."""
        self.source = source
        self._new = new
        self._attachments = attachments
        self._key = None if key is None else BatchKey(key)
        self._template = None if template is None else Template(template)
        self._rows_read = 0
        self._lines_to_first_row = 0
        self._lines_to_last_row = 0
        self._has_read_all = False

    def total(self) -> int | None:
        """How many envelopes the batch will give, as far as can be told yet."""
        if self._has_read_all:
            return self._rows_read
        length = self.source.length
        lines_sampled = self._lines_to_last_row - self._lines_to_first_row
        if length is None or not lines_sampled:
            return None
        lines_left = length - self._lines_to_last_row
        return self._rows_read + round(lines_left * (self._rows_read - 1) / lines_sampled)

    async def lines(self) -> AsyncGenerator[Line]:
        """Raises FlueError, before it gives any job, if the input as a whole is not usable."""
        async with aclosing(_from_thread(self._counted_rows)) as rows:
            async for row in rows:
                yield self._line(row)

    def _counted_rows(self) -> Iterator[Row]:
        for row in self._rows():
            self._rows_read += 1
            self._lines_to_last_row = self.source.lines_taken
            if self._rows_read == 1:
                self._lines_to_first_row = self.source.lines_taken
            yield row
        self._has_read_all = True

    def _rows(self) -> Iterator[Row]:
        number = 0
        is_template_checked = False
        try:
            for row in read_rows(self.source.pieces(), self.source.name, self._template):
                if self._template and not is_template_checked and isinstance(row.fields, dict):
                    if not row.is_from_table:  # a table's header has been checked
                        _fill(self._template, row.fields, f"the first row of {self.source.name}")
                    is_template_checked = True
                number = row.number
                yield row
        except FlueError as error:
            if not number or (self._template and not is_template_checked):
                raise FlueError("usage_error", error.message) from None
            yield Row(number + 1, error)

    def _line(self, row: Row) -> Line:
        if isinstance(row.fields, FlueError):
            return Line(row.number, Envelope.unadmitted(row.fields))
        fields = _meaning_of(row.fields, row.is_from_table, has_template=self._template is not None)
        id = None
        work: RunInput | Envelope
        try:
            if self._template:
                fields["message"] = _fill(self._template, row.fields, "the row")
                if self._template.finds_nothing_in(row.fields):
                    raise invalid("every field that the template names is empty in this row; fill it in, or remove it")
            id = _name(fields, "id")
            work = self._job(fields)
        except FlueError as error:
            work = Envelope.unadmitted(invalid(error.message), id)
        return Line(
            row.number,
            work,
            row.size,
            shared=id is not None,
            meta=fields.get("meta", UNSET),
            expected=fields.get("expected", UNSET),
            is_from_table=row.is_from_table,
        )

    def _job(self, fields: dict[str, Any]) -> RunInput:
        _check(fields)
        # `meta` and `expected` do not change the answer, so editing them must not make a line run again.
        fields = {name: value for name, value in fields.items() if name in _JOB_FIELDS}
        if self._key:
            fields = self._key.complete(fields)
        if "key" in fields and "id" not in fields:
            raise invalid(
                'a "key" belongs to a conversation; give the line an "id", or the batch a --key. If it is a column of'
                ' your own, add -m "{message}"'
            )
        return RunInput(
            message=fields["message"],
            attachments=self._attachments,
            id=fields.get("id"),
            data=fields.get("data", UNSET),
            key=fields.get("key"),
            new=self._new,
            batch_key=self._key.key if self._key else "",
        )


async def _from_thread(read: Callable[[], Iterator[Row]]) -> AsyncGenerator[Row]:
    """The rows of a reader that blocks. It runs on a thread, about a megabyte ahead at most."""
    loop = asyncio.get_running_loop()
    rows: asyncio.Queue[Row | None] = asyncio.Queue()
    room = threading.Semaphore(_ROWS_AHEAD)
    is_closed = False

    def places(row: Row) -> int:
        return min(1 + row.size // _USUAL_ROW_BYTES, _ROWS_AHEAD)

    def pump() -> None:
        for row in read():
            for _ in range(places(row)):
                room.acquire()
            if is_closed:
                return
            call_on(loop, functools.partial(rows.put_nowait, row))

    pumping = in_thread(pump)
    pumping.add_done_callback(lambda _: rows.put_nowait(None))
    try:
        while row := await rows.get():
            room.release(places(row))
            yield row
            await asyncio.sleep(0)  # a long stretch of ready input must not hold up the runs
        pumping.result()
    finally:
        is_closed = True
        room.release(_ROWS_AHEAD)
        pumping.cancel()


def _meaning_of(row: dict[str, Any], is_from_table: bool, has_template: bool) -> dict[str, Any]:
    """A row's fields under the names that they have in JSON Lines."""
    if is_from_table:
        fields = {name.casefold(): cell for name, cell in row.items() if name.casefold() in MEANINGFUL_COLUMNS}
        fields |= {name: fields[name].strip() for name in ("id", "key") if name in fields}
        fields = {name: cell for name, cell in fields.items() if cell or name == "message"}
        # An envelope shows its id but not its key, so without an id only `meta` can lead back to the row.
        left_out = [name for name in MEANINGFUL_COLUMNS if name != "key" or "id" in fields or "key" not in fields]
        if others := {name: cell for name, cell in row.items() if name.casefold() not in left_out}:
            fields["meta"] = others
    else:
        # A null is the same as no field, as when jq finds none.
        fields = {name: value for name, value in row.items() if value is not None or name not in _FIELDS}
        if "meta" in row:
            fields["meta"] = row["meta"]
    return {"meta": row, "expected": fields.get("expected", UNSET)} if has_template else fields


def _fill(template: Template, fields: dict[str, Any], row: str) -> str:
    try:
        return template.fill(fields)
    except KeyError as error:
        raise missing_field(error.args[0], list(fields), row) from None


def _check(fields: dict[str, Any]) -> None:
    if unknown := [name for name in fields if name not in _FIELDS]:
        name = one_line(fix_surrogates(unknown[0]), 60)
        raise invalid(
            f"the line has the unknown field {name!r}. The fields are {', '.join(_FIELDS)}; put anything else inside"
            ' "meta" or "data", or build the message from the fields, as in -m "{title}: {body}"'
        )
    if not isinstance(fields.get("message"), str):
        raise invalid('the line needs a "message" that is text, as in {"message": "Hi"}')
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
    """Only a message's lone surrogates are replaced: two ids that became alike would share a conversation."""
    text = json.dumps(fields.get(field), ensure_ascii=False)
    if fix_surrogates(text) != text:
        raise invalid(f'"{field}" holds half of a character (a lone surrogate); save the input as UTF-8')
