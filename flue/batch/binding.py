"""What a batch's key is bound to, so that a repeat stops before it mixes the answers of two agents or models."""

import tokenize
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flue._util.text import digest, from_json, to_json
from flue.authoring.agent import Agent
from flue.authoring.render import Inputs, render
from flue.authoring.state import State
from flue.errors import FlueError
from flue.project.config import Project
from flue.runner.admission import conversation_at
from flue.runner.keys import differences, has_other_instructions, terms_of
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.recovery import delivery_of
from flue.store.store import Store

_ADVICE = (
    "Add --keep-completed to keep its earlier answers and run only the rest, or give a new --key to run every line"
    " again"
)


class Binding(Struct, frozen=True, forbid_unknown_fields=True):
    key: str
    source_digest: str
    keep_completed: bool = False
    """Accept the answers that an earlier version of the agent, or another model, gave."""
    template: str | None = None
    variant: str | None = None
    """Names a variant of an eval. An eval compares prompts, so its key is bound to the instructions too."""

    @property
    def stored_key(self) -> str:
        return self.key if self.variant is None else f"eval {self.key} {self.variant}"


class _Sample(Struct, frozen=True):
    """A completed line. The agent may choose its model and instructions, so only rendering a line shows a change."""

    id: str
    key: str


class _Stored(Struct, frozen=True):
    source_digest: str
    template_digest: str
    sample: _Sample | None


def source_digest(path: Path) -> str:
    """The file is read as Python reads it, so its line endings and a byte order mark make no difference."""
    with tokenize.open(path) as file:
        return digest(file.read())


def changed_since(key: str, what: str) -> FlueError:
    return FlueError("invalid_request", f"{what} changed since the batch {key!r} last ran. {_ADVICE}")


class Bindings:
    """The bindings of one agent's batches in one store."""

    def __init__(self, store: Store, agent: Agent, project: Project) -> None:
        self._store = store
        self._agent = agent
        self._project = project
        self._last_saved: tuple[Binding, bool] | None = None
        """The binding, and whether its line had completed."""

    async def check_source(self, binding: Binding) -> None:
        """Raises `FlueError` if the key has answers from another version of the agent file."""
        stored = None if binding.keep_completed else await self._load(binding)
        if stored and stored.source_digest != binding.source_digest:
            raise changed_since(binding.key, "the agent file has")

    async def check(self, binding: Binding, options: RunOptions) -> str | None:
        """Raises `FlueError` if the batch must not start. May give a notice for the user."""
        await self.check_source(binding)
        if (stored := await self._load(binding)) is None:
            return None
        if stored.sample and not binding.keep_completed:
            await self._check_sample(stored.sample, binding, options)
        if stored.template_digest == digest(binding.template):
            return None
        return (
            f"the template has changed since the batch {binding.key!r} last ran, so each row with a new message runs"
            " and is paid for again. To resume instead, stop and give -m as before"
        )

    async def save(self, binding: Binding, line: RunInput, *, is_completed: bool) -> None:
        if self._last_saved in ((binding, True), (binding, is_completed)):
            return
        stored = await self._load(binding)
        sample = stored.sample if stored else None
        # Answers that were kept stay the measure for later repeats.
        if is_completed and line.id and line.key and not (sample and binding.keep_completed):
            sample = _Sample(line.id, line.key)
        encoded = to_json(_Stored(binding.source_digest, digest(binding.template), sample)).decode()
        await self._store.save_batch_binding(self._agent.name, binding.stored_key, encoded)
        self._last_saved = (binding, is_completed)

    async def _load(self, binding: Binding) -> _Stored | None:
        encoded = await self._store.batch_binding(self._agent.name, binding.stored_key)
        return None if encoded is None else from_json(encoded, _Stored)

    async def _check_sample(self, sample: _Sample, binding: Binding, options: RunOptions) -> None:
        row = await self._store.find(self._agent.name, sample.id)
        keyed = await self._store.last_submission(row, sample.key) if row else None
        if not (row and keyed and keyed.outcome == "completed"):
            return
        earlier = await conversation_at(self._store, row, keyed)
        assert earlier.submitted
        inputs = Inputs(delivery_of(earlier.submitted, row.id), State(dict(earlier.values.state)), row.data)
        try:
            spec = render(self._agent, inputs)
        except FlueError:  # the line reports this itself, if it is still in the input
            return
        asked = terms_of(spec, options, self._project, keyed.model)
        if difference := differences(keyed, asked):
            has_other_schema = differences(keyed, asked, any_model=True)
            advice = "Ask as before, or give a new --key to run every line again" if has_other_schema else _ADVICE
            message = f"lines of the batch {binding.key!r} were completed with {difference}"
            raise FlueError("invalid_request", f"{message}. {advice}")
        asked = replace(asked, instructions=digest(spec.instructions))
        if binding.variant is not None and has_other_instructions(keyed, asked):
            raise changed_since(binding.key, "the agent's instructions have")
