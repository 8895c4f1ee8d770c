"""How far a batch has come, as a bar on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console
from rich.table import Column
from rich.text import Text

from flue.batch.progress import Progress

_ERASE_LINE = "\r\x1b[2K"


class Bar(Progress):
    interval = 0.1

    def __init__(
        self, write: Callable[[str], object], total: Callable[[], int | None], *, stdout_is_terminal: bool
    ) -> None:
        super().__init__(write, total, quiet=False)
        self._stdout_is_terminal = stdout_is_terminal
        self._screen = threading.RLock()
        # While the bar is shown, whatever the agent prints goes above it.
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(30, complete_style="magenta", pulse_style="magenta"),
            rich.progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=Console(file=sys.stderr),
            auto_refresh=False,
            transient=True,
        )
        self._task = self._bar.add_task("", total=None)
        self._bar.start()
        self._bar.console.show_cursor()  # or a killed batch would leave the terminal without a cursor

    @contextmanager
    def aside(self) -> Iterator[None]:
        if not self._stdout_is_terminal:
            yield
            return
        with self._screen:
            self._write(_ERASE_LINE)
            yield

    def _tick(self) -> None:
        with self._screen:
            self._bar.update(self._task, total=self.total, completed=self.done, description=self.status(), refresh=True)

    def _close(self) -> None:
        with self._screen:
            self._bar.stop()
        super()._close()

    def _draw(self, mark: str, style: str, text: str) -> None:
        with self._screen:
            self._bar.console.print(Text.assemble((mark, style), " ", text), soft_wrap=True)
