"""The `ToolContext` that a running tool is handed."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from flue._util.concurrency import call_on
from flue._util.redaction import mask
from flue._util.text import fix_surrogates, json_copy
from flue.authoring.state import Transaction
from flue.authoring.tools import StepNames
from flue.events import Logged, StepFinished
from flue.runtime.run import Strand


class CallContext:
    def __init__(self, strand: Strand, call_id: str, transaction: Transaction) -> None:
        self.call_id = call_id
        self.strand = strand
        self._transaction = transaction
        self._steps = StepNames()
        self._finish_order = {name: rank for rank, (id, name) in enumerate(strand.history.steps) if id == call_id}
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()

    @property
    def sandbox(self) -> Any:
        if (sandbox := self.strand.equipment.sandbox) is None:
            raise RuntimeError("this agent has no sandbox; call use_sandbox() in it")
        return sandbox

    def log(self, text: object) -> None:
        event = Logged(mask(fix_surrogates(str(text))), parent=self.call_id)
        if threading.get_ident() == self._loop_thread:
            self.strand.run.journal.emit(event)
        else:
            call_on(self._loop, lambda: self.strand.run.journal.emit(event))

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        return self._perform(self._step(self._steps.claim(name), function))

    def prompt(self, text: str, *, result: Any = None) -> Any:
        from flue.runtime.subagents import side_prompt

        return self._perform(side_prompt(self.strand, self.call_id, text, result))

    async def _step(self, name: str, function: Callable[[], Any]) -> Any:
        """A step's writes become state with the call's result, whether the step runs now or ran before a crash."""
        state = self.strand.inputs.state
        outer = state.open() or self._transaction  # an enclosing step's, else the call's
        if step := self.strand.history.steps.get((self.call_id, name)):
            if step.changes:
                outer.replay(step.changes, self._finish_order[name])
            return json_copy(step.value)
        with state.transaction(within=outer) as inner:
            value = await self._steps.run(name, function)
        outer.merge(inner)
        await self.strand.record(StepFinished(self.call_id, name, value, outer.changes(inner)))
        return json_copy(value)

    def _perform(self, work: Coroutine[Any, Any, Any]) -> Any:
        """An async tool awaits the work; a sync tool's thread waits for it."""
        if threading.get_ident() == self._loop_thread:
            return work
        return asyncio.run_coroutine_threadsafe(self.strand.run.adopt(work), self._loop).result()
