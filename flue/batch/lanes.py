"""Running lines side by side. Lines that name the same conversation share a lane, and run one after another."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing
from contextvars import ContextVar

from msgspec import Struct
from msgspec.structs import replace

from flue._util.concurrency import uninterrupted
from flue.batch.line_runner import Finish
from flue.batch.lines import Line
from flue.batch.report import Report
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.runtime.options import RunInput

BACKLOG_BYTES = 32 * 2**20
"""How much input may wait in busy lanes while the batch reads on, in search of work for its free lanes."""
_LINE_OVERHEAD_BYTES = 600

RunLine = Callable[[RunInput], Awaitable[Finish]]

current_line = ContextVar[Line]("flue_line")
"""The line for which the current task works."""


class _Unfinished(Struct, frozen=True):
    """A line that could no longer be finished if a later message were sent to its conversation."""

    number: int
    key: str | None
    waits_for_approval: bool


class Lanes:
    """Schedules the lines. Input is read whenever a lane is free, so one long conversation cannot hold them all."""

    def __init__(self, run: RunLine, report: Report, concurrency: int) -> None:
        self._run = run
        self._report = report
        self._concurrency = concurrency
        self._lanes: dict[str | int, deque[Line]] = {}
        """The lines of each lane, by their conversation's id, or by its number for a line without an id."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._backlog_bytes = 0
        self._unfinished: dict[str, _Unfinished] = {}
        self._created = _IdSet()
        """The ids of the conversations that this batch has created."""
        self._line_ended = asyncio.Event()
        self._stopping = False

    async def drive(self, lines: AsyncGenerator[Line]) -> None:
        """Give every line an envelope. A cancel, or the loss of the output, aborts the lines under way."""
        feeding = asyncio.create_task(self._feed(lines))
        lost = asyncio.create_task(self._report.output_lost.wait())
        try:
            await asyncio.wait([feeding, lost], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()
        finally:
            self._stopping = True
            cut_short = self._report.output_lost.is_set() or not feeding.done()
            tasks = [feeding, lost, *self._tasks]
            for task in tasks:
                task.cancel()
            with closing(self._created):
                await uninterrupted(asyncio.wait(tasks))
            if cut_short:
                self._report.abort_the_rest()

    async def _feed(self, lines: AsyncGenerator[Line]) -> None:
        async with aclosing(lines):
            async for line in lines:
                self._report.expect(line)
                if isinstance(line.work, Envelope):
                    await self._report.settle(line, Finish(line.work))
                else:
                    self._enter(line, line.work.id or line.number)
                    await self._until(self._has_room)
        await self._until(lambda: not self._lanes)

    def _has_room(self) -> bool:
        return len(self._lanes) < self._concurrency and self._backlog_bytes < BACKLOG_BYTES

    def _enter(self, line: Line, name: str | int) -> None:
        if name not in self._lanes:
            self._lanes[name] = deque()
            task = asyncio.create_task(self._work(name))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        if self._lanes[name]:
            self._backlog_bytes += line.size + _LINE_OVERHEAD_BYTES
        self._lanes[name].append(line)

    async def _work(self, name: str | int) -> None:
        lane = self._lanes[name]
        while lane and not (self._stopping or self._report.output_lost.is_set()):
            await self._report.settle(lane[0], await self._finish(lane[0]))
            lane.popleft()
            if lane:
                self._backlog_bytes -= lane[0].size + _LINE_OVERHEAD_BYTES
            self._line_ended.set()
        del self._lanes[name]

    async def _finish(self, line: Line) -> Finish:
        input = line.work
        assert isinstance(input, RunInput)
        current_line.set(line)
        if not (line.shared and input.id):
            return await self._attempt(input)

        id = input.id
        unfinished = self._unfinished.get(id)
        if unfinished and (input.key is None or input.key != unfinished.key):
            return Finish(Envelope.unadmitted(_waits_for(unfinished), id))
        if id in self._created:
            finish = replace(await self._attempt(replace(input, new=False)), continued=False)
        else:
            finish = await self._attempt(input)
            if finish.envelope.created or (finish.ran and not finish.continued):
                self._created.add(id)

        problem = finish.envelope.error
        if not problem:
            self._unfinished.pop(id, None)
        elif finish.envelope.pending:
            self._unfinished[id] = _Unfinished(line.number, input.key, waits_for_approval=True)
        elif input.key and problem.type not in ("invalid_request", "agent_instance_exists"):  # no repeat fixes those
            self._unfinished[id] = _Unfinished(line.number, input.key, waits_for_approval=False)
        return finish

    async def _attempt(self, input: RunInput) -> Finish:
        try:
            return await self._run(input)
        except (Exception, asyncio.CancelledError) as error:
            return Finish(Envelope.unadmitted(error, input.id))

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._line_ended.clear()
            await self._line_ended.wait()


def _waits_for(line: _Unfinished) -> FlueError:
    if not line.waits_for_approval:
        reason = "did not complete; run the batch again"
    else:
        then = "run the batch again" if line.key else "send this line again"
        reason = f"waits for approval; answer it with `flue run --approve` or `--reject`, then {then}"
    message = f"not run, because line {line.number} of the same conversation {reason}"
    return FlueError("invalid_request", message, {"waitsForLine": line.number})


class _IdSet:
    """A set in a temporary table, which spills to disk as it grows."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute("CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID")

    def add(self, id: str) -> None:
        self._connection.execute("REPLACE INTO ids VALUES (?)", (id,))

    def __contains__(self, id: str) -> bool:
        return bool(self._connection.execute("SELECT 1 FROM ids WHERE id = ?", (id,)).fetchone())

    def close(self) -> None:
        self._connection.close()
