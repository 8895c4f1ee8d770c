"""Handing lines to Temporal, and collecting their envelopes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError, CancelledError, TerminatedError
from temporalio.service import RPCError, RPCStatusCode
from ulid import ULID

from flue._util.text import digest, from_json, one_line
from flue.batch.line_runner import Finish
from flue.batch.pacing import PATIENCE
from flue.batch.temporal import ACTIVITY, ATTEMPTS, PAYLOAD_BYTES, Terms, Ticket, pack, refusal
from flue.envelope import Envelope, Problem
from flue.errors import ErrorType, FlueError
from flue.runtime.options import RunInput
from flue.store.store import Store

_SILENCE = timedelta(seconds=10)  # after which a worker counts as dead
_LIFETIME = timedelta(days=365)  # Temporal wants a limit, but the run keeps its own
_BACKOFF = 5  # waits of 1, 5, 25 and 100 s, which outlast a database's restart
_CANCEL_SECONDS = 1.2
_RECOVERED_SECONDS = 120.0
_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.NOT_FOUND,  # the server came back without its data
)


class Submitter:
    def __init__(
        self, client: Client, queue: str, terms: Terms, store: Store | None, note: Callable[[str], object]
    ) -> None:
        """With a `store`, each line must turn up in it."""
        self._client, self._queue, self._terms, self._store = client, queue, terms, store
        self._note = note
        self._down_since: float | None = None
        self._last_trouble = 0.0

    async def has_workers(self) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=self._queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        try:
            return bool((await self._client.workflow_service.describe_task_queue(request, retry=True)).pollers)
        except RPCError as error:
            raise refusal(error) from None

    async def run(self, job: RunInput) -> Finish:
        # Keyed, so that a second attempt takes the line up where the first one died.
        job = replace(job, id=job.id or str(ULID()), key=job.key or str(ULID()))
        ticket = pack(Ticket(self._terms, job))
        if len(ticket.payload.data) > PAYLOAD_BYTES:
            message = "the line and its attachments are over Temporal's limit of 2 MB; let a tool fetch the large part"
            raise FlueError("invalid_request", message)
        name = f"flue-{digest([self._queue, ticket.payload.data])}"
        while True:
            try:
                finish = await self._see_through(name, ticket, job)
            except RPCError as error:
                if error.status not in _PASSING:
                    raise refusal(error) from None
                trouble = error.message
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    return await self._cancel(name, job)
                trouble = "the connection was dropped"  # which the SDK reports as a cancel
            else:
                self._down_since = None
                return await self._checked(finish)
            if not await self._waited(trouble):
                return self._lost(job, f"Temporal failed for {PATIENCE:g} s: {trouble}", "store_unavailable")

    async def _waited(self, trouble: str) -> bool:
        """Pause before submitting again, which the key makes harmless. False once the server has been away too long."""
        now = time.monotonic()
        if self._down_since is None or now - self._last_trouble > _RECOVERED_SECONDS:
            self._down_since = now
            self._note(f"waiting for Temporal: {trouble}")
        self._last_trouble = now
        if now - self._down_since > PATIENCE:
            return False
        await asyncio.sleep(1)
        return True

    async def _see_through(self, name: str, ticket: RawValue, job: RunInput) -> Finish:
        while True:
            try:
                handle = await self._client.start_activity(
                    ACTIVITY,
                    ticket,
                    id=name,
                    task_queue=self._queue,
                    result_type=RawValue,
                    start_to_close_timeout=_LIFETIME,
                    heartbeat_timeout=_SILENCE,
                    retry_policy=RetryPolicy(maximum_attempts=ATTEMPTS, backoff_coefficient=_BACKOFF),
                )
            except ActivityAlreadyStartedError as started:  # by an earlier submitter, which may have cancelled it
                handle = self._client.get_activity_handle(name, run_id=started.run_id, result_type=RawValue)
                if (finish := await self._outcome(handle, job)).envelope.outcome != "aborted":
                    return finish
            else:
                return await self._outcome(handle, job)

    async def _outcome(self, handle: ActivityHandle[RawValue], job: RunInput) -> Finish:
        try:
            return from_json((await handle.result()).payload.data, Finish)
        except ActivityFailureError as failure:
            if isinstance(failure.cause, CancelledError | TerminatedError):
                return Finish(Envelope.unadmitted(asyncio.CancelledError()))
            message = f"no worker finished the line in {ATTEMPTS} attempts ({failure.cause})"
            return self._lost(job, message, "submission_interrupted")

    def _lost(self, job: RunInput, message: str, type: ErrorType) -> Finish:
        """A line whose own envelope never came. It may have been stored, so its outcome is not `error`."""
        problem = Problem.of(FlueError(type, f"{one_line(message, 400)}. With keys, a repeat takes it up"))
        return Finish(Envelope(id=job.id, agent=self._terms.agent, outcome="failed", error=problem))

    async def _cancel(self, name: str, job: RunInput) -> Finish:
        handle = self._client.get_activity_handle(name, result_type=RawValue)
        with suppress(TimeoutError, RPCError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await handle.cancel()
                return await self._outcome(handle, job)
        return Finish(Envelope.unadmitted(asyncio.CancelledError()))

    async def _checked(self, finish: Finish) -> Finish:
        envelope = finish.envelope
        if not (self._store and envelope.outcome == "completed"):
            return finish
        try:
            conversation = await self._store.find(self._terms.agent, envelope.id or "")
        except FlueError:  # our own trouble with the store does not undo the worker's work
            return finish
        if conversation and conversation.uid == envelope.uid:
            return finish
        message = f"the line ran, but its worker does not use the store {self._store.location}; give both the same --db"
        problem = Problem(message, "store_unavailable")
        return replace(finish, envelope=replace(envelope, outcome="failed", message=None, error=problem))
