"""What a submitter and its workers agree on.

Each line is one standalone activity. No workflow holds them together, so there is no history to outgrow.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from flue.authoring.render import Limits
from flue.errors import FlueError
from flue.runtime.job import Job
from flue.text import one_line, to_json

ACTIVITY = "flue.line"
ATTEMPTS = 5
"""A line that kills its worker must not go on to kill them all."""
PAYLOAD_BYTES = 2 * 2**20 - 2**12
"""Temporal refuses a payload over 2 MB, its own framing included."""

_CONNECT_SECONDS = 10


class Terms(Struct, frozen=True, forbid_unknown_fields=True):
    """What a batch asks of all its lines, in place of the worker's defaults."""

    agent: str
    model: str | None = None
    limits: Limits = Limits()
    schema: Any = None


class Ticket(Struct, frozen=True, forbid_unknown_fields=True):
    terms: Terms
    job: Job


def pack(value: Struct) -> RawValue:
    """As plain JSON, which Temporal's own tools can show."""
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=to_json(value)))


def default_queue(agent: str) -> str:
    return f"flue-{agent}"


async def connect(address: str) -> Client:
    """The namespace, TLS and an API key come from Temporal's own TEMPORAL_* variables and profile."""
    try:
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**settings)
    except (RuntimeError, ValueError, OSError) as error:
        reason = one_line(str(error), 300) or f"no answer in {_CONNECT_SECONDS} s"
        message = f"cannot reach Temporal at {address}: {reason}. Check that it runs, and give --temporal as HOST:PORT"
        raise FlueError("store_unavailable", message) from None


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        advice = "Check the server and the TEMPORAL_* variables"
        if error.status == RPCStatusCode.UNIMPLEMENTED:
            advice = "flue needs standalone activities: server 1.31 or later, with activity.enableStandalone set"
        raise FlueError("store_unavailable", f"Temporal failed: {one_line(error.message, 300)}. {advice}") from None
