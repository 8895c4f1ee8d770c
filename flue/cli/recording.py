"""`--record` and `--replay`."""

from collections.abc import Callable

from flue.cli.console import console
from flue.cli.options import Flags
from flue.errors import FlueError
from flue.interfaces.model import Model
from flue.models.providers import resolve_model
from flue.project.config import Project
from flue.testing.recording.recorder import Recorder
from flue.testing.recording.replay import Replay


def recorded_models(flags: Flags, project: Project) -> Callable[[str | Model], Model]:
    if flags.record and flags.replay:
        raise FlueError("usage_error", "--record and --replay conflict; drop one")
    if flags.replay:
        replay = Replay(flags.replay, project.root)
        if not flags.quiet:
            console.note(f"replaying {flags.replay}: no model is called, and usage is as recorded")
        return replay.instead_of

    assert flags.record
    recorder = Recorder(flags.record, project.root, extend=flags.key is not None)  # a repeat asks only the rest
    return lambda model: recorder.around(resolve_model(model, project.config))
