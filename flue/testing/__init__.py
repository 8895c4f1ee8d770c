"""Testing an agent without a key: script its model, replay a recording, or look at a render and call its tools."""

from flue.testing.recording.replay import Replay
from flue.testing.rendered import Rendered, render
from flue.testing.scripted import ScriptedModel, call

__all__ = ["Rendered", "Replay", "ScriptedModel", "call", "render"]
