"""Answering a run's model calls from a recording."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from flue._util.redaction import MASK
from flue._util.text import from_json, in_json
from flue.errors import FlueError
from flue.inputs import decode_text, read_bytes
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request, Response
from flue.interfaces.stand_in import StandIn
from flue.models.failures import ProviderError
from flue.project.config import find_root
from flue.runtime.run import AgentRun, Middleware, ModelCall, ProceedWithModel, Run
from flue.testing.recording import lines
from flue.testing.recording.turns import Turn, Turns, excerpt
from flue.testing.recording.version1 import Version1Turns

RECORDING_BYTES = 2**29

_SECRET = "[secret]"  # not the mask, because a call whose arguments hold the mask is refused


class Replay(StandIn):
    """The turns that `--record` wrote to `path`.

    A run fails as `replay_mismatch` if it makes a request that is not there, or if it leaves recorded turns unused.
    """

    def __init__(self, path: str | os.PathLike[str], root: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path)
        self.root = Path(root).resolve() if root else find_root()
        self._models: dict[str, lines.ModelFacts] = {}
        self._turns_by_version: dict[int, Turns] = {}
        for header, recorded in _read_commands(self.path):
            self._models |= {line.name: line for line in recorded if isinstance(line, lines.ModelFacts)}
            kind = Version1Turns if header.version == 1 else Turns
            turns = self._turns_by_version.setdefault(header.version, kind(self.path, self.root))
            loaded = turns.load(recorded)
            # Only the last command's turns must be used, because it may have replaced those of an earlier one.
            self.middleware = (_UnusedTurnsCheck(self.path, list(filter(turns.is_required, loaded)), turns.advice),)

    def instead_of(self, model: str | Model) -> Model:
        first = next(iter(self._models.values()), lines.ModelFacts("flue/replay"))
        facts = self._models.get(model if isinstance(model, str) else model.name, first)
        return _ReplayedModel(self, facts, lines.Encoder(self.root), used=set())

    async def answer(self, request: Request, draft: Draft) -> None:
        await self.instead_of(self).answer(request, draft)

    def find(self, request: lines.EncodedRequest, model: str) -> Turn:
        """A file has both versions if a newer flue has added to it. The newer turns win."""
        mismatches = []
        for turns in reversed(self._turns_by_version.values()):
            try:
                return turns.find(request, model)
            except FlueError as mismatch:
                mismatches.append(mismatch)
        raise mismatches[0]


class _ReplayedModel(Model):
    def __init__(self, replay: Replay, facts: lines.ModelFacts, encoder: lines.Encoder, used: set[Turn]) -> None:
        self.name = facts.name
        self.context_window = facts.context_window
        self.priced = facts.priced
        self._replay = replay
        self._facts = facts
        self._encoder = encoder
        self._used = used

    def noting_turns_in(self, used: set[Turn]) -> Model:
        return _ReplayedModel(self._replay, self._facts, self._encoder, used)

    async def answer(self, request: Request, draft: Draft) -> None:
        turn = self._replay.find(self._encoder.request(request), self.name)
        self._used.add(turn)
        reply = turn.reply
        if isinstance(reply, lines.Rejection):
            raise ProviderError(reply.message, reply.kind)
        root = str(self._replay.root)
        if reply.reasoning:
            draft.reasoning(reply.reasoning.replace(lines.ROOT, root))
        for block in reply.provider_blocks:
            draft.provider_block(block.text, block.vendor)
        if reply.text:
            draft.text(reply.text.replace(lines.ROOT, root))
        for slot, call in enumerate(reply.calls):
            arguments = call.arguments.replace(lines.ROOT, in_json(root))
            if call.has_secret:
                arguments = arguments.replace(MASK, _SECRET)
            draft.call(slot, call.id, call.name, arguments)
        draft.stop = reply.stop
        draft.tokens = reply.tokens


class _UnusedTurnsCheck(Middleware):
    """Fails a run that ends earlier than the recorded one."""

    def __init__(self, path: Path, required: list[Turn], advice: str) -> None:
        self._path = path
        self._required = required
        self._advice = advice
        self._used: WeakKeyDictionary[Run, set[Turn]] = WeakKeyDictionary()

    async def run(self, agent_run: AgentRun, proceed: Callable[[AgentRun], Awaitable[None]]) -> None:
        run = agent_run.run
        # A line of a batch, a repeated key and a continuation each do only a part of what was recorded.
        if agent_run.parent or not run.options.is_single_run or run.has_key or run.was_paused:
            await proceed(agent_run)
            return
        used = self._used[run] = set()
        await proceed(agent_run)
        run.raise_if_failed()
        if unused := [turn for turn in self._required if turn not in used]:
            raise self._mismatch(unused)

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        run = call.agent_run.run
        while run.outer:
            run = run.outer
        if run in self._used and isinstance(call.model, _ReplayedModel):
            call = replace(call, model=call.model.noting_turns_in(self._used[run]))
        return await proceed(call)

    def _mismatch(self, unused: list[Turn]) -> FlueError:
        first = unused[0]
        recorded = excerpt(lines.encode(first.last_message or first.reply))
        message = (
            f"the run ended with {len(unused)} of the {len(self._required)} turns of the recording {self._path} unused."
            f" The first of them answers:\n  recorded: {recorded}\n{self._advice}"
        )
        details = {"where": "the end of the run", "recorded": recorded, "unused": len(unused)}
        return FlueError("replay_mismatch", message, details)


def _read_commands(path: Path) -> list[tuple[lines.Header, list[lines.Line]]]:
    """The header and the lines of each command that has written to the file."""
    text = decode_text(read_bytes(path, "usage_error", RECORDING_BYTES), str(path), "usage_error")
    if not lines.is_recording(text):
        raise FlueError("usage_error", f"{path} is not a recording. Make one with --record")
    commands: list[tuple[lines.Header, list[lines.Line]]] = []
    for number, encoded in enumerate(text.split("\n"), 1):
        if not encoded.strip():
            continue
        try:
            line = from_json(encoded, lines.Line)
        except ValueError as error:
            problem = f"{path}:{number} is not a line of a recording: {error}. Correct it, or record it again"
            raise FlueError("usage_error", problem) from None
        if isinstance(line, lines.Header):
            commands.append((line, []))
        else:
            commands[-1][1].append(line)
    return commands
