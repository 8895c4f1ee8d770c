"""`--audit`: a run's outcome and events as plain files, without the task's text."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flue._util.redaction import mask_shown
from flue._util.text import from_json
from flue.display.json_lines import json_line
from flue.envelope import HarnessInfo, Outcome, Usage
from flue.errors import FlueError
from flue.events import (
    Compacted,
    Event,
    Instructed,
    Opened,
    ReasoningDelta,
    Settled,
    Submitted,
    TextDelta,
    ToolCallDelta,
)
from flue.privacy import Concealer, rewrite

INDEX = "index.jsonl"


class Summary(Struct, frozen=True, kw_only=True, rename="camel"):
    """The content of `run.json`, and of the run's line in the index."""

    submission_id: str
    id: str | None
    agent: str | None
    model: str | None
    harness: HarnessInfo | None
    started_at: datetime
    task_length: int
    outcome: Outcome
    error_type: str | None
    usage: Usage | None
    denied: int
    events: int


class Audit:
    """A listener for one run. It never raises: whoever made it must look at `failure` when the run has ended."""

    def __init__(self, folder: Path, task: str) -> None:
        check_folder(folder)
        self.failure: FlueError | None = None
        self._folder = folder.absolute()
        self._task_length = len(task)
        self._conceal = Concealer(task)
        self._submitted: Submitted | None = None
        self._model: str | None = None
        self._events = 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Submitted):
            self._submitted = event = replace(event, message=None)
        elif isinstance(event, Instructed):  # instructions can hold anything that the agent's code knows
            event = replace(event, text="")
        elif isinstance(event, Opened) and not event.parent:
            self._model = event.model
        elif isinstance(event, Compacted):  # it holds the messages of earlier runs
            event = replace(event, messages=[])
        # Deltas are left out: a secret or the task can be found only in the whole text, which the turn has.
        is_delta = isinstance(event, TextDelta | ReasoningDelta | ToolCallDelta)
        if self._submitted and not self.failure and not is_delta:
            try:
                self._write(self._submitted, event)
            except OSError as error:
                self.failure = _unwritable(self._folder, error)

    def _write(self, submitted: Submitted, event: Event) -> None:
        own = self._folder / submitted.submission_id
        if not self._events:
            own.mkdir(mode=0o700)
        _append(own / "events.jsonl", rewrite(event, lambda text: mask_shown(self._conceal(text))))
        self._events += 1
        if isinstance(event, Settled):
            envelope = event.envelope
            summary = Summary(
                submission_id=submitted.submission_id,
                id=envelope.id,
                agent=envelope.agent,
                model=self._model,
                harness=envelope.harness,
                started_at=datetime.fromtimestamp(submitted.at, UTC),
                task_length=self._task_length,
                outcome=envelope.outcome,
                error_type=envelope.error.type if envelope.error else None,
                usage=envelope.usage,
                denied=len(envelope.denied),
                events=self._events,
            )
            _append(own / "run.json", summary)
            _append(self._folder / INDEX, summary)


def check_folder(folder: Path) -> None:
    """Make the folder, and refuse it if an audit could not be written there."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        if os.path.lexists(folder / INDEX):
            os.close(_open(folder / INDEX, os.O_WRONLY))
    except OSError as error:
        raise _unwritable(folder, error) from None


def summaries(folder: Path) -> Iterator[Summary]:
    """The runs in the index, the latest first. A line that is not a run's is passed over."""
    lines = []
    with suppress(OSError), open(folder / INDEX, encoding="utf-8-sig", errors="replace", opener=_open) as index:
        lines = list(index)
    for line in reversed(lines):
        with suppress(ValueError):
            yield from_json(line, Summary)


def _append(path: Path, value: object) -> None:
    # One write to a file opened for appending, so that the lines of runs side by side do not mix.
    with open(path, "ab", opener=_open) as file:
        file.write(json_line(value).encode())


def _open(path: str | Path, flags: int) -> int:
    # The default folder lies in the workspace, where a link could lead to any file.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _unwritable(folder: Path, error: OSError) -> FlueError:
    reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
    return FlueError("usage_error", f"the audit cannot be written to {folder}: {reason}. Choose another with --audit")
