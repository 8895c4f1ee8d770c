"""Models for tests. A run that is given one reaches neither a provider nor the project's store."""

import atexit
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from flue.interfaces.model import Model

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

_scratch: "list[TemporaryDirectory[str]]" = []


class StandIn(Model):
    """Takes the place of every model of a run: those of its subagents and its fallbacks too."""

    everywhere: ClassVar["StandIn | None"] = None
    """Stands in for the runs of this process that bring no stand-in of their own."""
    middleware: Sequence[Any] = ()
    """The `Middleware` that it adds to its runs."""

    def instead_of(self, model: str | Model) -> Model:
        """The model that answers where the agent names `model`."""
        return self


def stand_in_for(model: str | Model | None) -> StandIn | None:
    return model if isinstance(model, StandIn) else StandIn.everywhere


def scratch_store() -> Path:
    """Where runs with a stand-in are kept, until the test or the process ends."""
    if not _scratch:
        from tempfile import TemporaryDirectory

        _scratch.append(TemporaryDirectory(prefix="flue-test-", ignore_cleanup_errors=True))
        atexit.register(discard_scratch_store)
    return Path(_scratch[0].name) / "run.db"


def discard_scratch_store() -> None:
    atexit.unregister(discard_scratch_store)
    while _scratch:
        _scratch.pop().cleanup()
