"""How far a batch has come, as a bar on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from flue.batch.progress import Progress

_BAR_WIDTH = 30


class Bar(Progress):
    interval = 0.1

    def __init__(
        self, write: Callable[[str], object], total: Callable[[], int | None], *, stdout_is_terminal: bool
    ) -> None:
        super().__init__(write, total, quiet=False)
        self._stdout_is_terminal = stdout_is_terminal
        self._screen = threading.RLock()
        # While it is live, what the agent prints goes above the bar.
        self._live = Live(console=Console(file=sys.stderr), auto_refresh=False, transient=True)
        self._live.start()
        self._live.console.show_cursor()  # or a killed batch would leave the terminal without one

    @contextmanager
    def aside(self) -> Iterator[None]:
        if not self._stdout_is_terminal:
            yield
            return
        with self._screen:
            self._write("\r\x1b[2K")
            yield

    def _tick(self) -> None:
        text = Text.assemble((self.position(), "bold"), *(f" · {fact}" for fact in self.facts()))
        width = min(_BAR_WIDTH, max(self._live.console.width - len(text) - 2, 4))
        row = Table.grid(Column(), Column(no_wrap=True), padding=(0, 1))
        row.add_row(ProgressBar(self.total, self.done, width, complete_style="magenta", pulse_style="magenta"), text)
        with self._screen:
            self._live.update(row, refresh=True)

    def _close(self) -> None:
        with self._screen:
            self._live.stop()
        super()._close()

    def _draw(self, mark: str, style: str, text: str) -> None:
        with self._screen:
            self._live.console.print(Text.assemble((mark, style), " ", text), soft_wrap=True)
