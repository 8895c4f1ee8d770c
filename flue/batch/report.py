"""A batch's output: exactly one envelope for each line that was read."""

import asyncio
import threading
from collections.abc import Sequence
from typing import Protocol

from msgspec import UNSET

from flue._util.concurrency import in_thread, uninterrupted
from flue.batch.line_runner import Finish
from flue.batch.lines import Line
from flue.batch.progress import Progress
from flue.display.json_lines import json_line
from flue.envelope import Envelope


class Output(Protocol):
    """Where the envelopes go."""

    def expect(self, line: Line) -> None:
        """Called when a line has been read."""

    def write(self, text: str, numbers: Sequence[int]) -> bool:
        """Write the envelopes of these lines, and say whether the output is still there. It may block."""


class Report:
    def __init__(self, output: Output, progress: Progress) -> None:
        self.output_lost = asyncio.Event()
        self.progress = progress
        self._output = output
        self._unsettled: dict[int, object] = {}
        """Maps the number of each line that has no envelope yet to its `meta`."""
        self._writing = threading.Lock()

    def expect(self, line: Line) -> None:
        self._unsettled[line.number] = line.meta
        self._output.expect(line)

    async def settle(self, line: Line, finish: Finish) -> None:
        """A slow reader holds up this line's lane, but not the event loop and with it the runs under way."""
        if not await uninterrupted(in_thread(lambda: self._print([line.number], finish))):
            self.output_lost.set()

    def abort_the_rest(self) -> None:
        """Settle the lines that wait, or that would not stop. It is safe to call this on any thread."""
        self.progress.stopped = True
        self._print(list(self._unsettled), Finish(Envelope.unadmitted(KeyboardInterrupt())))

    def _print(self, numbers: list[int], finish: Finish) -> bool:
        with self._writing:
            numbers = [number for number in numbers if number in self._unsettled]
            text = "".join(envelope_line(number, self._unsettled[number], finish.envelope) for number in numbers)
            for number in numbers:
                del self._unsettled[number]
                self.progress.count(number, finish)
            with self.progress.aside():
                return self._output.write(text, numbers)


def envelope_line(number: int, meta: object, envelope: Envelope) -> str:
    """The envelope as a line of JSON that begins with the line's number and `meta`."""
    head = json_line({"line": number} if meta is UNSET else {"line": number, "meta": meta})
    return head.removesuffix("}\n") + "," + json_line(envelope).removeprefix("{")
