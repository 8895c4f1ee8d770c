"""Running the lines that Temporal hands out.

Temporal's worker has an event loop and a thread of its own. So its heartbeats go on while an async tool blocks the
loop on which the lines run, and Temporal does not take the worker for dead.
"""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

from msgspec import UNSET
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from flue._util.concurrency import call_on, in_thread
from flue._util.text import digest, from_json
from flue.batch.binding import Binding
from flue.batch.line_runner import Finish, LineRunner, Note
from flue.batch.temporal import ACTIVITY, ATTEMPTS, HEARTBEAT_SECONDS, PAYLOAD_BYTES, Terms, Ticket, gist, pack
from flue.display.activity import format_usage
from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.project.config import CACHE_FOLDER
from flue.runtime.options import RunOptions
from flue.schemas.json_schema import JsonSchema
from flue.store.opening import NO_STORE

T = TypeVar("T")


class LineWorker:
    def __init__(self, runner: LineRunner, source_digest: str, note: Note, warn: Note) -> None:
        """`source_digest` is that of this worker's agent file. `note` is for progress, and `warn` for problems."""
        _check_shared(runner.store.location, warn)
        self._runner = runner
        self._source_digest = source_digest
        self._note = note
        self._warn = warn
        self._loop = asyncio.get_running_loop()

    async def serve(self, client: Client, queue: str, concurrency: int) -> None:
        """Work until cancelled. The lines under way are then settled as aborted, and go back to Temporal."""

        async def poll() -> None:
            worker = Worker(
                client,
                task_queue=queue,
                activities=[self._activity],
                max_concurrent_activities=concurrency,
                max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_SECONDS),
            )
            await worker.run()

        runner = self._runner
        self._note(f"{runner.agent.name} takes lines from {queue}, {concurrency} at a time · {runner.store.location}")
        polling_loop = asyncio.new_event_loop()
        in_thread(polling_loop.run_forever)
        try:
            await _on_loop(polling_loop, poll)
        except RuntimeError as error:
            message = f"Temporal failed: {gist(str(error.__cause__ or error))}. Check the server and TEMPORAL_*"
            raise FlueError("store_unavailable", message) from None
        finally:
            call_on(polling_loop, polling_loop.stop)

    @activity.defn(name=ACTIVITY)
    async def _activity(self, ticket: RawValue) -> RawValue:
        attempt = activity.info().attempt
        beating = asyncio.create_task(_beat())
        try:
            finish = await _on_loop(self._loop, lambda: self._finish(ticket, attempt))
        finally:
            beating.cancel()
        problem = finish.envelope.error
        if problem and _is_worth_retrying(problem) and attempt < ATTEMPTS:
            raise ApplicationError(problem.message, type=problem.type, category=ApplicationErrorCategory.BENIGN)
        if finish.envelope.outcome == "error" and attempt > 1:  # an earlier attempt may have stored the line
            finish = replace(finish, envelope=replace(finish.envelope, outcome="failed", agent=self._runner.agent.name))
        return _packed(finish)

    async def _finish(self, packed: RawValue, attempt: int) -> Finish:
        id = None
        try:
            ticket = _unpacked(packed)
            id = ticket.job.id if ticket.job else None
            options = self._options(ticket.terms, attempt)
            binding = self._binding(ticket.terms)
            if ticket.job is None:
                notice = await self._runner.bindings.check(binding, options) if binding else None
                return Finish(Envelope(outcome="completed"), notice=notice)
            if binding:
                await self._runner.bindings.check_source(binding)
            finish = await self._runner.run(ticket.job, options, binding)
        except FlueError as error:
            finish = Finish(Envelope.unadmitted(error, id))
        self._show(finish)
        return finish

    def _options(self, terms: Terms, attempt: int) -> RunOptions:
        name = self._runner.agent.name
        if terms.agent != name:
            message = f"the worker runs the agent {name!r}, not {terms.agent!r}; give each agent its own task queue"
            raise FlueError("agent_not_found", message)
        defaults = self._runner.options
        return replace(
            defaults,
            model=terms.model or defaults.model,
            thinking=terms.thinking or defaults.thinking,
            limits=terms.limits.over(defaults.limits),
            result=defaults.result if terms.schema is None else JsonSchema(terms.schema, "the batch's --schema"),
            earlier_attempts=attempt - 1,
        )

    def _binding(self, terms: Terms) -> Binding | None:
        """The submitter and the worker each have a copy of the agent file. An edit to either counts."""
        binding = terms.binding
        if binding is None or binding.source_digest == self._source_digest:
            return binding
        return replace(binding, source_digest=digest([binding.source_digest, self._source_digest]))

    def _show(self, finish: Finish) -> None:
        envelope = finish.envelope
        usage = format_usage(envelope.usage) if finish.ran and envelope.usage else []
        self._note(" · ".join(filter(None, [envelope.outcome, envelope.id, *usage])))
        for problem in filter(None, (envelope.error, finish.unaudited)):
            self._warn(" · ".join(filter(None, [envelope.id, f"{problem.type}: {problem.message}"])))


async def _on_loop(loop: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Do `work` on the event loop of another thread. A cancel is passed on, and its outcome is still awaited."""
    started: Future[asyncio.Task[Any] | None] = Future()

    async def run() -> T:
        started.set_result(asyncio.current_task())
        return await work()

    def cancel(_: object) -> None:
        if task := started.result():
            call_on(loop, task.cancel)

    outcome = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        started.add_done_callback(cancel)
    while not outcome.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([outcome])
    return outcome.result()


def _check_shared(location: str, warn: Note) -> None:
    """Workers with a store each would repeat each other's lines, and lose each other's conversations."""
    if location == NO_STORE or Path(location).parent.name == CACHE_FOLDER:
        message = "workers must share a store; give each the same PostgreSQL URL as --db or FLUE_DB"
        raise FlueError("usage_error", message)
    if not location.startswith("postgres"):
        warn(f"only workers on this machine can share {location}; for more machines, use PostgreSQL")


def _unpacked(ticket: RawValue) -> Ticket:
    try:
        return from_json(ticket.payload.data, Ticket)
    except ValueError as error:
        message = f"the worker cannot read the line ({error}); run the same release of flue on both sides"
        raise FlueError("invalid_request", message) from None


async def _beat() -> None:
    """A line that ends before the first heartbeat sends none. A cancel arrives as the answer to a heartbeat."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


def _is_worth_retrying(problem: Problem) -> bool:
    """Whether the trouble lies with this worker, so that another attempt may succeed."""
    cancellation = activity.cancellation_details()
    was_cancelled_by_batch = cancellation and cancellation.cancel_requested
    return problem.type in ("submission_aborted", "store_unavailable") and not was_cancelled_by_batch


def _packed(finish: Finish) -> RawValue:
    packed = pack(finish)
    if len(packed.payload.data) <= PAYLOAD_BYTES:
        return packed
    message = f"the run ended as {finish.envelope.outcome}, but its envelope is over Temporal's limit of 2 MB"
    problem = Problem(f"{message}; `flue show` reads it from the store", "limit_exceeded")
    short = replace(
        finish.envelope, outcome="failed", error=problem, message=None, result=UNSET, data={}, denied=[], pending=[]
    )
    return pack(replace(finish, envelope=short))
