"""Telling the supervisor what to print for each run if the process freezes."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from flue._util.concurrency import before_sync_call
from flue.cli.console import console
from flue.cli.supervisor import supervisor
from flue.envelope import Envelope
from flue.errors import FlueError
from flue.runtime.run import AgentRun, Middleware

Printing = Callable[[], tuple[int, Callable[[Envelope], str]]]
"""Gives the number of the current run, and a function that formats its envelope."""

_FROZEN = "a call held Python's interpreter lock past a timeout, so flue had to end"


def interrupted() -> FlueError:
    """The error of a batch's line that was cut short by another line's freeze."""
    return FlueError("submission_interrupted", f"in another line, {_FROZEN}. Run the batch again with the same --key")


def _timed_out() -> FlueError:
    advice = "The traceback on stderr shows the call; bound it, or move it to a child process"
    return FlueError("submission_timeout", f"{_FROZEN}. {advice}")


class Supervised(Middleware):
    def __init__(self, printing: Printing | None) -> None:
        """Without `printing`, as in a worker, the supervisor only ends a frozen process."""
        self._printing = printing

    async def run(self, agent_run: AgentRun, proceed: Callable[[AgentRun], Awaitable[None]]) -> None:
        if agent_run.parent:
            return await proceed(agent_run)

        def supervise() -> None:
            self._prepare(agent_run, _timed_out)
            supervisor.start(console.stdout_descriptor)

        self._prepare(agent_run, interrupted)
        token = before_sync_call.set(supervise)
        try:
            await proceed(agent_run)
        finally:
            before_sync_call.reset(token)

    def _prepare(self, agent_run: AgentRun, error: Callable[[], FlueError]) -> None:
        if not self._printing or agent_run.run.ended:
            return
        number, format = self._printing()

        def text(error: BaseException) -> str:
            # `data` is left out because it can grow without limit, and this is sent before every call.
            return console.for_stdout(format(replace(agent_run.run.conversation.envelope(error), data={})))

        supervisor.prepare(number, lambda: (text(error()), text(KeyboardInterrupt())))
