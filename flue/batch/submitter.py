"""Handing lines to Temporal, and collecting their envelopes."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError, CancelledError, TerminatedError
from temporalio.service import RPCError
from ulid import ULID

from flue.batch.runner import Finish
from flue.batch.temporal import ACTIVITY, ATTEMPTS, PAYLOAD_BYTES, Terms, Ticket, pack, reported
from flue.envelope import Problem, Result
from flue.errors import FlueError
from flue.runtime.job import Job
from flue.store.store import Store
from flue.text import digest, from_json

_SILENCE = timedelta(seconds=10)  # after which a worker counts as dead
_LIFETIME = timedelta(days=365)  # Temporal wants a limit, but the run keeps its own
_CANCEL_SECONDS = 1.2


class Submitter:
    def __init__(self, client: Client, queue: str, terms: Terms, store: Store | None) -> None:
        """With a `store`, each line must turn up in it."""
        self._client, self._queue, self._terms, self._store = client, queue, terms, store

    async def has_workers(self) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=self._queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        with reported():
            return bool((await self._client.workflow_service.describe_task_queue(request, retry=True)).pollers)

    async def run(self, job: Job) -> Finish:
        # Keyed, so that a second attempt takes the line up where the first one died.
        job = replace(job, id=job.id or str(ULID()), key=job.key or str(ULID()))
        ticket = pack(Ticket(self._terms, job))
        if len(ticket.payload.data) > PAYLOAD_BYTES:
            message = "the line and its attachments are over Temporal's limit of 2 MB; let a tool fetch the large part"
            raise FlueError("invalid_request", message)
        name = f"flue-{digest([self._queue, ticket.payload.data])}"
        try:
            with reported():
                finish = await self._see_through(name, ticket, job)
        except asyncio.CancelledError:
            return await self._cancel(name, job)
        return await self._checked(finish)

    async def _see_through(self, name: str, ticket: RawValue, job: Job) -> Finish:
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
                    retry_policy=RetryPolicy(maximum_attempts=ATTEMPTS),
                )
            except ActivityAlreadyStartedError as started:  # by an earlier submitter, which may have cancelled it
                handle = self._client.get_activity_handle(name, run_id=started.run_id, result_type=RawValue)
                if (finish := await self._outcome(handle, job)).envelope.outcome != "aborted":
                    return finish
            else:
                return await self._outcome(handle, job)

    async def _outcome(self, handle: ActivityHandle[RawValue], job: Job) -> Finish:
        try:
            return from_json((await handle.result()).payload.data, Finish)
        except ActivityFailureError as failure:
            if isinstance(failure.cause, CancelledError | TerminatedError):
                return Finish(Result.unadmitted(asyncio.CancelledError()))
            message = f"no worker finished the line in {ATTEMPTS} attempts ({failure.cause}); see the workers' logs"
            problem = Problem(message, "submission_interrupted")
            return Finish(Result(id=job.id, agent=self._terms.agent, outcome="failed", error=problem))

    async def _cancel(self, name: str, job: Job) -> Finish:
        handle = self._client.get_activity_handle(name, result_type=RawValue)
        with suppress(TimeoutError, RPCError):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await handle.cancel()
                return await self._outcome(handle, job)
        return Finish(Result.unadmitted(asyncio.CancelledError()))

    async def _checked(self, finish: Finish) -> Finish:
        envelope = finish.envelope
        if not (self._store and envelope.outcome == "completed"):
            return finish
        conversation = await self._store.find(self._terms.agent, envelope.id or "")
        if conversation and conversation.uid == envelope.uid:
            return finish
        message = f"the line ran, but its worker does not use the store {self._store.location}; give both the same --db"
        problem = Problem(message, "store_unavailable")
        return replace(finish, envelope=replace(envelope, outcome="failed", message=None, error=problem))
