"""Writing the turns of models to a recording, as they happen."""

import itertools
import os
from pathlib import Path
from weakref import WeakKeyDictionary

from flue.errors import FlueError
from flue.interfaces.model import Response
from flue.models.failures import ProviderError
from flue.runtime.run import AgentRun, Middleware, ModelCall, ProceedWithModel
from flue.testing.recording import lines

_HEADER_SIZE = 1000


class Recorder(Middleware):
    """Replaces the recording at `path` once a model has answered, or with `extend` adds to it."""

    def __init__(self, path: Path, root: Path, *, extend: bool = False) -> None:
        self._path = path
        self._root = root
        self._extend = extend
        self._unwritten = [lines.encode(lines.Header(version=2))]
        self._has_written = False
        self._in_force: dict[str, str] = {}
        """The latest line about each subject, such as the instructions or one tool."""
        self._thread_numbers = itertools.count(1)
        self._threads_ending_in: dict[int, list[int]] = {}
        """Maps the hash of a history to the threads that have reached it."""
        self._encoders: WeakKeyDictionary[AgentRun, lines.Encoder] = WeakKeyDictionary()
        self._check_path()

    def prepare(self, agent_run: AgentRun) -> None:
        if agent_run.spec.harness:
            raise FlueError("usage_error", "a harness has no model turns to record; run it without a recording")

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        for model in call.agent_run.models():
            facts = lines.ModelFacts(model.name, model.context_window, model.priced)
            self._put_in_force(f"model {model.name}", lines.encode(facts))
        encoder = self._encoders.setdefault(call.agent_run, lines.Encoder(self._root))
        try:
            response = await proceed(call)
        except ProviderError as error:
            # Other failures leave the conversation as it is, so a replay goes straight to the next answer.
            if error.kind in ("overflow", "images"):
                self._record(call, encoder, lines.Rejection(error.kind, encoder.clean(error.message), call.model.name))
            raise
        self._record(call, encoder, encoder.answer(response))
        return response

    def add(self, request: lines.EncodedRequest, reply: lines.Reply) -> None:
        """Write one turn, in the thread that already has most of its history."""
        hashes = list(itertools.accumulate(request.messages, _extend_hash, initial=0))
        lengths = range(len(request.messages), 0, -1)
        known = next((length for length in lengths if self._threads_ending_in.get(hashes[length])), 0)
        thread = self._threads_ending_in[hashes[known]].pop() if known else next(self._thread_numbers)
        self._put_in_force("thread", lines.encode(lines.Thread(thread)))
        self._put_in_force("instructions", request.instructions)
        for name, line in request.tools.items():
            self._put_in_force(f"tool {name}", line)
        self._put_in_force("offer", lines.encode(lines.Offer(list(request.tools))))
        self._unwritten += [*request.messages[known:], lines.encode(reply)]
        if isinstance(reply, lines.Answer):
            end = _extend_hash(hashes[-1], lines.encode(reply.as_history()))
            self._threads_ending_in.setdefault(end, []).append(thread)
        if self._has_written or isinstance(reply, lines.Answer):
            self._write()

    def _record(self, call: ModelCall, encoder: lines.Encoder, reply: lines.Reply) -> None:
        try:
            self.add(encoder.request(call.request), reply)
        except OSError as error:
            raise call.agent_run.run.fail(self._path_error(f"cannot be written: {error.strerror}")) from None

    def _put_in_force(self, subject: str, line: str) -> None:
        if self._in_force.get(subject) != line:
            self._in_force[subject] = line
            self._unwritten.append(line)

    def _write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a" if self._has_written or self._extend else "w", encoding="utf-8") as file:
            if not self._has_written and file.seekable() and file.tell():
                file.write("\n")  # an editor may have dropped the last line break
            file.writelines(f"{line}\n" for line in self._unwritten)
        self._unwritten = []
        self._has_written = True

    def _check_path(self) -> None:
        """Refuse a bad path before any turn is paid for."""
        if str(self._path) == "-" or os.path.isdir(self._path):
            raise self._path_error("is not a file")
        nearest = next(path for path in (self._path, *self._path.absolute().parents) if os.path.exists(path))
        if not os.access(nearest, os.R_OK | os.W_OK) or not (nearest == self._path or nearest.is_dir()):
            raise self._path_error("cannot be written")
        if os.path.isfile(self._path):
            with self._path.open(encoding="utf-8-sig", errors="replace") as file:
                start = file.read(_HEADER_SIZE)
            if start.strip() and not lines.is_recording(start):
                raise self._path_error("holds something else, and is left as it is")

    def _path_error(self, problem: str) -> FlueError:
        return FlueError("usage_error", f"the recording {self._path} {problem}. Give --record another path")


def _extend_hash(history: int, line: str) -> int:
    return hash((history, line))
