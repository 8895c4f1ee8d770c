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
from flue.batch.temporal import ACTIVITY, ATTEMPTS, HEARTBEAT_SECONDS, PAYLOAD_BYTES, Terms, Ticket, pack, refusal
from flue.envelope import Envelope, Problem
from flue.errors import ErrorType, FlueError
from flue.runtime.options import RunInput
from flue.store.store import Store

_SILENCE = timedelta(seconds=3 * HEARTBEAT_SECONDS)  # after which a worker counts as dead
_LIFETIME = timedelta(days=365)  # Temporal wants a limit, but the run keeps its own
_BACKOFF = 5  # waits of 1, 5, 25 and 100 s, which outlast a database's restart
_CANCEL_SECONDS = 1.0
_RECOVERED_SECONDS = 120.0
_TRANSIENT = (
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
        self._client = client
        self._queue = queue
        self._terms = terms
        self._store = store
        self._note = note
        self._down_since: float | None = None
        self._last_trouble = 0.0

    async def prepare(self) -> None:
        """Raises `FlueError` if the batch must not start. Only a worker can look its key up in the store."""
        if not await self.has_workers():
            self._note(f"no worker listens on {self._queue} yet; the lines wait for `flue worker`")
        if self._terms.binding and not self._terms.binding.keep_completed:
            finish = await self._submit(pack(Ticket(self._terms)), None)
            if finish.envelope.outcome == "aborted":
                raise asyncio.CancelledError
            finish.envelope.raise_if_failed()
            if finish.notice:
                self._note(finish.notice)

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
        # Every line gets a key, so that a second attempt resumes where the first one died.
        job = replace(job, id=job.id or str(ULID()), key=job.key or str(ULID()))
        ticket = pack(Ticket(self._terms, job))
        if len(ticket.payload.data) > PAYLOAD_BYTES:
            message = "the line and its attachments are over Temporal's limit of 2 MB; let a tool fetch the large part"
            raise FlueError("invalid_request", message)
        return await self._checked_against_store(await self._submit(ticket, job.id))

    async def _submit(self, ticket: RawValue, id: str | None) -> Finish:
        """`id` is that of the line's conversation."""
        name = f"flue-{digest([self._queue, ticket.payload.data])}"
        while True:
            try:
                finish = await self._start_or_join(name, ticket, id)
            except RPCError as error:
                if error.status not in _TRANSIENT:
                    raise refusal(error) from None
                trouble = error.message
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    return await self._cancel(name)
                trouble = "the connection was dropped"  # which the SDK reports as a cancel
            else:
                self._down_since = None
                return finish
            if not await self._pause(trouble):
                return self._lost(id, f"Temporal failed for {PATIENCE:g} s: {trouble}", "store_unavailable")

    async def _pause(self, trouble: str) -> bool:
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

    async def _start_or_join(self, name: str, ticket: RawValue, id: str | None) -> Finish:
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
                if (finish := await self._outcome(handle, id)).envelope.outcome != "aborted":
                    return finish
            else:
                return await self._outcome(handle, id)

    async def _outcome(self, handle: ActivityHandle[RawValue], id: str | None) -> Finish:
        try:
            return from_json((await handle.result()).payload.data, Finish)
        except ActivityFailureError as failure:
            if isinstance(failure.cause, CancelledError | TerminatedError):
                return Finish(Envelope.unadmitted(asyncio.CancelledError()))
            message = f"no worker finished the line in {ATTEMPTS} attempts ({failure.cause})"
            return self._lost(id, message, "submission_interrupted")

    def _lost(self, id: str | None, message: str, type: ErrorType) -> Finish:
        """A line whose own envelope never came. It may have been stored, so its outcome is not `error`."""
        advice = "If the batch has a --key, run it again to resume this line"
        problem = Problem.of(FlueError(type, f"{one_line(message, 400)}. {advice}"))
        return Finish(Envelope(id=id, agent=self._terms.agent, outcome="failed", error=problem))

    async def _cancel(self, name: str) -> Finish:
        """The worker learns of the cancel at its next heartbeat, which is too late to wait for its envelope."""
        with suppress(TimeoutError, RPCError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self._client.get_activity_handle(name).cancel()
        return Finish(Envelope.unadmitted(asyncio.CancelledError()))

    async def _checked_against_store(self, finish: Finish) -> Finish:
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
