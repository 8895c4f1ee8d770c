"""Running the lines that Temporal hands out."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from msgspec import UNSET
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from flue._util.text import from_json
from flue.batch.line_runner import Finish, LineRunner
from flue.batch.temporal import ACTIVITY, ATTEMPTS, PAYLOAD_BYTES, Ticket, gist, pack
from flue.envelope import Envelope, Problem
from flue.errors import FlueError
from flue.schemas.json_schema import JsonSchema

_HEARTBEAT = timedelta(seconds=0.5)  # a cancel arrives as the answer to one


async def serve(
    client: Client, queue: str, runner: LineRunner, concurrency: int, show: Callable[[Finish], object]
) -> None:
    """Work until cancelled. The lines under way are then settled as aborted, and go back to Temporal."""

    @activity.defn(name=ACTIVITY)
    async def line(ticket: RawValue) -> RawValue:
        beating = asyncio.create_task(_beat())
        try:
            finish = await _run(runner, ticket)
        finally:
            beating.cancel()
        show(finish)
        if (problem := finish.envelope.error) and _is_ours(problem) and activity.info().attempt < ATTEMPTS:
            raise ApplicationError(problem.message, type=problem.type, category=ApplicationErrorCategory.BENIGN)
        if finish.envelope.outcome == "error" and activity.info().attempt > 1:  # an earlier attempt may have stored it
            finish = replace(finish, envelope=replace(finish.envelope, outcome="failed", agent=runner.agent.name))
        return _packed(finish)

    worker = Worker(
        client,
        task_queue=queue,
        activities=[line],
        max_concurrent_activities=concurrency,
        max_heartbeat_throttle_interval=_HEARTBEAT,
    )
    try:
        await worker.run()
    except RuntimeError as error:
        message = f"Temporal failed: {gist(str(error.__cause__ or error))}. Check the server and TEMPORAL_*"
        raise FlueError("store_unavailable", message) from None


async def _run(runner: LineRunner, packed: RawValue) -> Finish:
    id = None
    try:
        ticket = _unpacked(packed)
        terms, own, id = ticket.terms, runner.options, ticket.job.id
        if terms.agent != runner.agent.name:
            message = f"the worker runs the agent {runner.agent.name!r}, not {terms.agent!r}; give each its own queue"
            raise FlueError("agent_not_found", message)
        result = own.result if terms.schema is None else JsonSchema(terms.schema, "the batch's --schema")
        options = replace(
            own,
            model=terms.model or own.model,
            thinking=terms.thinking or own.thinking,
            limits=terms.limits.over(own.limits),
            result=result,
        )
        return await runner.run(ticket.job, replace(options, earlier_attempts=activity.info().attempt - 1))
    except FlueError as error:
        return Finish(Envelope.unadmitted(error, id))


def _unpacked(ticket: RawValue) -> Ticket:
    try:
        return from_json(ticket.payload.data, Ticket)
    except ValueError as error:
        message = f"the worker cannot read the line ({error}); run the same release of flue on both sides"
        raise FlueError("invalid_request", message) from None


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT.total_seconds() / 2)


def _is_ours(problem: Problem) -> bool:
    """Whether the trouble is this worker's, so that another attempt may well succeed."""
    why = activity.cancellation_details()
    return problem.type in ("submission_aborted", "store_unavailable") and not (why and why.cancel_requested)


def _packed(finish: Finish) -> RawValue:
    if len((packed := pack(finish)).payload.data) <= PAYLOAD_BYTES:
        return packed
    message = f"the run ended as {finish.envelope.outcome}, but its envelope is over Temporal's limit of 2 MB"
    problem = Problem(f"{message}; `flue show` reads it from the store", "limit_exceeded")
    short = replace(finish.envelope, outcome="failed", error=problem, message=None, result=UNSET, data={}, denied=[])
    return pack(replace(finish, envelope=short))
