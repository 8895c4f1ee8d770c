"""Writing the turns of models to a recording, as they happen."""

import itertools
import os
from pathlib import Path
from weakref import WeakKeyDictionary

from flue.errors import FlueError
from flue.interfaces.model import Response
from flue.models.failures import ProviderError
from flue.runtime.run import AgentRun, Middleware, ModelCall, ProceedWithModel
from flue.testing.recording import tape

_HEADER_SIZE = 1000


class Recorder(Middleware):
    """An earlier recording at `path` stays as it is until a model has answered. With `extend`, it is then added to."""

    def __init__(self, path: Path, root: Path, *, extend: bool = False) -> None:
        self._path, self._root, self._extend = path, root, extend
        self._unwritten = [tape.encode(tape.Header(1))]
        self._begun = False
        self._holding: dict[str, str] = {}
        self._thread_numbers = itertools.count(1)
        self._ends: dict[int, list[int]] = {}
        """The threads that end in each history, by its hash."""
        self._scribes: WeakKeyDictionary[AgentRun, tape.Scribe] = WeakKeyDictionary()
        self._check_path()

    def prepare(self, agent_run: AgentRun) -> None:
        if agent_run.spec.harness:
            raise FlueError("usage_error", "a harness has no model turns to record; run it without a recording")

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        for model in call.agent_run.models():
            facts = tape.ModelFacts(model.name, model.context_window, model.priced)
            self._hold(f"model {model.name}", tape.encode(facts))
        scribe = self._scribes.setdefault(call.agent_run, tape.Scribe(self._root))
        try:
            try:
                response = await proceed(call)
            except ProviderError as error:
                # Other failures leave the conversation as it is, so a replay goes straight to the next answer.
                if error.kind in ("overflow", "images"):
                    self.add(scribe.question(call.request), tape.Rejection(error.kind, scribe.clean(error.message)))
                raise
            self.add(scribe.question(call.request), scribe.answer(response))
        except _Unwritable as error:
            raise call.agent_run.run.fail(error) from None
        return response

    def add(self, question: tape.Question, reply: tape.Answer | tape.Rejection) -> None:
        histories = list(itertools.accumulate(question.messages, _extended, initial=0))
        known = next((length for length in range(len(histories) - 1, 0, -1) if self._ends.get(histories[length])), 0)
        thread = self._ends[histories[known]].pop() if known else next(self._thread_numbers)
        self._hold("thread", tape.encode(tape.Thread(thread)))
        self._hold("instructions", question.instructions)
        for name, line in question.tools.items():
            self._hold(f"tool {name}", line)
        self._hold("offer", tape.encode(tape.Offer(list(question.tools))))
        self._unwritten += [*question.messages[known:], tape.encode(reply)]
        if isinstance(reply, tape.Answer):
            self._ends.setdefault(_extended(histories[-1], tape.encode(reply.as_history())), []).append(thread)
        if self._begun or isinstance(reply, tape.Answer):
            self._write()

    def _hold(self, subject: str, line: str) -> None:
        if self._holding.get(subject) != line:
            self._holding[subject] = line
            self._unwritten.append(line)

    def _write(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a" if self._begun or self._extend else "w", encoding="utf-8") as file:
                if not self._begun and file.seekable() and file.tell():
                    file.write("\n")  # an editor may have dropped the last one
                file.writelines(f"{line}\n" for line in self._unwritten)
        except OSError as error:
            raise self._unusable(f"cannot be written: {error.strerror}") from None
        self._unwritten, self._begun = [], True

    def _check_path(self) -> None:
        """Before any turn is paid for."""
        if str(self._path) == "-" or os.path.isdir(self._path):
            raise self._unusable("is not a file")
        nearest = next(path for path in (self._path, *self._path.absolute().parents) if os.path.exists(path))
        if not os.access(nearest, os.R_OK | os.W_OK) or not (nearest == self._path or nearest.is_dir()):
            raise self._unusable("cannot be written")
        if os.path.isfile(self._path):
            with self._path.open(encoding="utf-8-sig", errors="replace") as file:
                start = file.read(_HEADER_SIZE)
            if start.strip() and not tape.is_recording(start):
                raise self._unusable("holds something else, and is left as it is")

    def _unusable(self, why: str) -> FlueError:
        return _Unwritable("usage_error", f"the recording {self._path} {why}. Give --record another path")


class _Unwritable(FlueError):
    pass


def _extended(history: int, line: str) -> int:
    return hash((history, line))
