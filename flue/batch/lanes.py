"""Running lines side by side. Lines that name one conversation share a lane, and take turns in it."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from flue._util.concurrency import uninterrupted
from flue.batch.line_runner import Finish
from flue.batch.lines import Line
from flue.batch.report import Report
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.runtime.options import RunInput

BACKLOG_BYTES = 32 * 2**20
"""How much input may wait in lanes while the batch reads on, in search of work for its free ones."""
_LINE_OVERHEAD = 600

RunLine = Callable[[RunInput], Awaitable[Finish]]


class Lanes:
    """Input is read only while a lane is free, so long conversations can never hold them all."""

    def __init__(self, run: RunLine, report: Report, concurrency: int) -> None:
        self._run, self._report, self._concurrency = run, report, concurrency
        self._lanes: dict[str | int, deque[Line]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._backlog = 0
        self._unfinished: dict[str | None, tuple[int, str]] = {}
        """For a conversation, the number and key of the line that a repeat of the batch must run first."""
        self._moved = asyncio.Event()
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
                    await self._until(lambda: len(self._lanes) < self._concurrency and self._backlog < BACKLOG_BYTES)
        await self._until(lambda: not self._lanes)

    def _enter(self, line: Line, name: str | int) -> None:
        if name not in self._lanes:
            self._lanes[name] = deque()
            self._tasks.add(task := asyncio.create_task(self._work(name)))
            task.add_done_callback(self._tasks.discard)
        if self._lanes[name]:
            self._backlog += line.size + _LINE_OVERHEAD
        self._lanes[name].append(line)

    async def _work(self, name: str | int) -> None:
        lane = self._lanes[name]
        while lane and not (self._stopping or self._report.output_lost.is_set()):
            await self._report.settle(lane[0], await self._finish(lane[0]))
            lane.popleft()
            if lane:
                self._backlog -= lane[0].size + _LINE_OVERHEAD
            self._moved.set()
        del self._lanes[name]

    async def _finish(self, line: Line) -> Finish:
        job = line.work
        assert isinstance(job, RunInput)
        try:
            self._keep_resumable(job)
            finish = await self._run(job)
        except (Exception, asyncio.CancelledError) as error:
            finish = Finish(Envelope.unadmitted(error, job.id))
        if line.shared and job.key:
            if not (problem := finish.envelope.error):
                self._unfinished.pop(job.id, None)
            elif problem.type != "invalid_request":  # which no repeat would mend
                self._unfinished[job.id] = line.number, job.key
        return finish

    def _keep_resumable(self, job: RunInput) -> None:
        """After a later message, a repeat could not finish the earlier one, or would send it out of order."""
        if job.id not in self._unfinished:
            return
        number, key = self._unfinished[job.id]
        if key != job.key:
            message = f"not run, because line {number} of the same conversation did not complete; run the batch again"
            raise FlueError("invalid_request", message, {"waitsForLine": number})

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._moved.clear()
            await self._moved.wait()
