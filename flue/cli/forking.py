"""What a fork does with the calls that its source has left unfinished."""

from flue.events import Record, Settled, ToolFinished
from flue.messages import ToolResult
from flue.runtime.history import History
from flue.runtime.recovery import INTERRUPTED


def close_open_calls(records: list[Record]) -> list[Record]:
    """Results that mark the started calls as interrupted.

    The source finishes a durable call at its next run. If the fork did so too, the remaining steps would run twice.
    """
    last = records[-1]
    if isinstance(last, Settled) and last.envelope.pending:  # such calls go on only if someone approves them
        return []
    history = History()
    for record in records:
        if record.parent is None:
            history.apply(record)
    return [
        ToolFinished(ToolResult(call.id, call.name, INTERRUPTED, is_error=True), interrupted=True, at=last.at)
        for call in history.open_calls.values()
        if call.id not in history.deferred
    ]
