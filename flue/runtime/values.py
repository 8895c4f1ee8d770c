"""The values that a log stores as differences: state and instructions. Whole copies would grow it quadratically."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from flue._util import patches
from flue._util.text import to_json
from flue.events import Changed, Changes, Compacted, Instructed, Record, ToolFinished


class Values:
    def __init__(self) -> None:
        self.states: defaultdict[str | None, dict[str, Any]] = defaultdict(dict)
        """The conversation's state under None, and each nested run's under its id."""
        self.instructions: dict[str | None, str] = {}
        """The latest instructions, by the `parent` of their records."""

    @property
    def state(self) -> dict[str, Any]:
        return self.states[None]

    def apply(self, record: Record) -> None:
        match record:
            case ToolFinished(changes=Changes() as changes) | Changed(changes=changes):
                state = self.states[changes.owner]
                state.update(changes.state)
                for name, more in changes.added.items():  # format 1
                    state[name] = state[name] + more if type(more) is list else state[name] | more
                for name, edits in changes.patches.items():
                    state[name] = patches.apply(state[name], edits)
            case Instructed():
                self.instructions[record.parent] = record.whole(self.instructions.get(record.parent, ""))
            case Compacted(parent=None, state=dict(state)):  # a reader may start here, and know nothing earlier
                self.states = defaultdict(dict, {None: dict(state)})
                self.instructions = {}

    def shortened(self, record: Record) -> Record:
        """The record as it is stored, with only the changed part of each value. Call this before `apply`."""
        match record:
            case ToolFinished(changes=Changes() as changes) | Changed(changes=changes):
                return replace(record, changes=self._shortened_changes(changes))
            case Instructed() if record.parent in self.instructions:
                start, end = patches.common_ends(self.instructions[record.parent], record.text)
                return replace(record, text=record.text[start : len(record.text) - end], same_start=start, same_end=end)
        return record

    def _shortened_changes(self, changes: Changes) -> Changes:
        old = self.states[changes.owner]
        whole = {}
        edited = {}
        for name, value in changes.state.items():
            edits = patches.diff(old[name], value) if name in old else None
            if edits is not None and isinstance(value, list | dict | str) and len(to_json(edits)) < len(to_json(value)):
                edited[name] = edits
            else:
                whole[name] = value
        return replace(changes, state=whole, patches=edited)
