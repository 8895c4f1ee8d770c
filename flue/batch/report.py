"""A batch's output: exactly one envelope for each line that was read."""

import asyncio
import threading
from collections.abc import Callable

from msgspec import UNSET

from flue._util.concurrency import in_thread, uninterrupted
from flue._util.text import to_json
from flue.batch.line_runner import Finish
from flue.batch.lines import Line
from flue.batch.progress import Progress
from flue.envelope import Envelope


class Report:
    def __init__(self, write: Callable[[str], bool], progress: Progress) -> None:
        """`write` says whether the output is still there."""
        self.output_lost = asyncio.Event()
        self._write = write
        self._progress = progress
        self._unsettled: dict[int, object] = {}
        """Maps the number of each line that has no envelope yet to its `meta`."""
        self._writing = threading.Lock()

    def expect(self, line: Line) -> None:
        self._unsettled[line.number] = line.meta

    async def settle(self, line: Line, finish: Finish) -> None:
        """A slow reader holds up this line's lane, but not the event loop and with it the runs under way."""
        if not await uninterrupted(in_thread(lambda: self._print([line.number], finish))):
            self.output_lost.set()

    def abort_the_rest(self) -> None:
        """For the lines that wait, or that would not stop. Safe on any thread."""
        self._progress.stopped = True
        self._print(list(self._unsettled), Finish(Envelope.unadmitted(KeyboardInterrupt())))

    def _print(self, numbers: list[int], finish: Finish) -> bool:
        fields = to_json(finish.envelope).decode()[1:]
        with self._writing:
            envelopes = []
            for number in numbers:
                if number in self._unsettled:
                    meta = self._unsettled.pop(number)
                    meta_field = "" if meta is UNSET else f'"meta":{to_json(meta).decode()},'
                    envelopes.append(f'{{"line":{number},{meta_field}{fields}\n')
                    self._progress.count(number, finish)
            with self._progress.aside():
                return self._write("".join(envelopes))
