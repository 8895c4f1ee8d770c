"""Calling the agent's start and finish callbacks."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec import UNSET
from ulid import ULID

from flue._util.concurrency import invoke, is_our_cancel, uninterrupted
from flue._util.redaction import mask
from flue._util.text import fix_surrogates
from flue.authoring.functions import name_of, required_parameters
from flue.envelope import CallSummary, Usage
from flue.errors import FlueError, Stop, has_type, innermost, user_code_error
from flue.events import Changed, Prompted, Withdrawn
from flue.messages import Text, UserMessage
from flue.runtime.results import stored_result
from flue.runtime.run import AgentRun, Paused
from flue.runtime.scope import Scope

MAX_SEND_BACKS = 32


class RunView:
    """What a callback with a parameter is given. `flue.RunContext` documents it."""

    def __init__(self, scope: Scope) -> None:
        agent_run = scope.agent_run
        totals = agent_run.totals[-1] if agent_run.totals else agent_run.run.conversation.totals
        self.reply: str = agent_run.history.progress.reply
        self.result = typed_result(agent_run)
        self.calls: list[CallSummary] = list(agent_run.history.progress.calls)
        self.usage: Usage = totals.usage(time.time())
        self.log = scope.log
        self._scope = scope

    @property
    def sandbox(self) -> Any:
        return self._scope.sandbox


def typed_result(agent_run: AgentRun) -> Any:
    """The agent's result as its Python type, or None if it has none."""
    progress = agent_run.history.progress
    if progress.result is UNSET:
        return None
    if agent_run.typed_result is UNSET:
        return stored_result(progress.result, progress, agent_run.spec.result or agent_run.agent.result_schema())
    return agent_run.typed_result


async def on_start(agent_run: AgentRun) -> None:
    if agent_run.run.was_paused and agent_run.history.progress.calls:  # they ran before the pause
        return
    try:
        for callback in agent_run.spec.on_start:
            await _call_back(agent_run, callback)
    except (FlueError, asyncio.CancelledError) as error:
        # The callback may be a guard, so a message that it has not passed must not reach the model with a later one.
        progress = agent_run.history.progress
        if has_type(error, "stopped") or not (progress.calls or progress.text):
            await uninterrupted(agent_run.record(Withdrawn()))
        raise


class FinishCallbacks:
    def __init__(self, agent_run: AgentRun) -> None:
        self._agent_run = agent_run
        self._sent_back = 0

    async def send_back(self) -> bool:
        """Call the callbacks. Says whether one of them had more work for the model."""
        agent_run = self._agent_run
        replies = [await _call_back(agent_run, callback, may_send_back=True) for callback in agent_run.spec.on_finish]
        more = "\n\n".join(reply for reply in replies if isinstance(reply, str) and reply.strip())
        if not more:
            return False
        if self._sent_back == MAX_SEND_BACKS:
            message = f"a finish callback sent the model back {MAX_SEND_BACKS} times and is still not satisfied"
            raise FlueError("limit_exceeded", f"{message}; check its condition")
        self._sent_back += 1
        await agent_run.record(Prompted(UserMessage((Text(mask(fix_surrogates(more))),))))
        return True


async def _call_back(agent_run: AgentRun, callback: Callable[..., Any], *, may_send_back: bool = False) -> Any:
    state = agent_run.inputs.state
    try:
        with state.transaction() as transaction:
            async with Scope(agent_run, f"callback_{ULID()}", transaction, parent=agent_run.id) as scope:
                if not required_parameters(callback):
                    return await invoke(callback)
                value = await invoke(callback, RunView(scope))
                _refuse_verdict(callback, value, may_send_back=may_send_back)
                return value
    except BaseException as error:
        failure = failure_of(agent_run, f"the callback {name_of(callback)} failed", error)
        if not has_type(failure, "stopped"):
            transaction.discard()
        raise failure from error
    finally:
        if changes := state.commit(transaction):
            await agent_run.record(Changed(changes))


def _refuse_verdict(callback: Callable[..., Any], value: object, *, may_send_back: bool) -> None:
    """A guard that returns its verdict would be ignored. A lambda may return a value that nobody meant, though."""
    is_incidental = name_of(callback) == "<lambda>" and not isinstance(value, bool | Stop)
    if value is None or is_incidental or (may_send_back and isinstance(value, str)):
        return
    allowed = "None, or text that sends the model back" if may_send_back else "None"
    raise TypeError(f"it returned a {type(value).__name__}. Return {allowed}, or raise flue.Stop to fail the run")


def failure_of(agent_run: AgentRun, doing: str, error: BaseException) -> BaseException:
    """The error that ends the run when a callback, hook or workflow raises `error`."""
    run = agent_run.run
    if is_our_cancel(error) or isinstance(error, KeyboardInterrupt | Paused):
        return error
    if isinstance(stop := innermost(error), Stop):
        return run.fail(stop.as_error())
    return run.failure or user_code_error("agent_error", doing, error)
