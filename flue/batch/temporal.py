"""What a submitter and its workers agree on.

Each line is one standalone activity. No workflow holds them together, so there is no history to outgrow.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from flue._util.text import one_line, to_json
from flue.authoring.render import Limits
from flue.batch.binding import Binding
from flue.errors import FlueError
from flue.interfaces.model import Thinking
from flue.runtime.options import RunInput

ACTIVITY = "flue.line"
ATTEMPTS = 5
"""A line that kills its worker must not go on to kill them all."""
HEARTBEAT_SECONDS = 5.0
"""How often a worker shows that a line is alive. Temporal Cloud bills each heartbeat, and limits their rate."""
PAYLOAD_BYTES = 2 * 2**20 - 2**12
"""Temporal refuses a payload over 2 MB, its own framing included."""

_CONNECT_SECONDS = 10
_WARNING_SECONDS = 30


class Terms(Struct, frozen=True, forbid_unknown_fields=True):
    """What a batch asks of all its lines, in place of the worker's defaults."""

    agent: str
    model: str | None = None
    limits: Limits = Limits()
    schema: Any = None
    thinking: Thinking | None = None
    binding: Binding | None = None


class Ticket(Struct, frozen=True, forbid_unknown_fields=True):
    terms: Terms
    job: RunInput | None = None
    """Without a job, the worker only checks the terms."""


def default_queue(agent: str) -> str:
    return f"flue-{agent}"


def pack(value: Struct) -> RawValue:
    """As plain JSON, which Temporal's own tools can show."""
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=to_json(value)))


class _Warnings(logging.Handler):
    """Left to itself, the SDK's core prints a long coloured line for every retry of every call."""

    def __init__(self, note: Callable[[str], object]) -> None:
        super().__init__()
        self._note = note
        self._next_at = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if record.created >= self._next_at:
            self._next_at = record.created + _WARNING_SECONDS
            self._note(f"Temporal: {gist(record.getMessage())}")


async def connect(address: str, note: Callable[[str], object]) -> Client:
    """The namespace, TLS and an API key come from Temporal's own TEMPORAL_* variables and profile."""
    logger = logging.getLogger("flue.temporal")
    logger.addHandler(_Warnings(note))
    forwarded = LoggingConfig(LoggingConfig.default.filter, LogForwardingConfig(logger))
    try:
        settings = ClientConfig.load_client_connect_config()
        settings["target_host"] = address
        runtime = Runtime(telemetry=TelemetryConfig(logging=forwarded))
        async with asyncio.timeout(_CONNECT_SECONDS):
            client = await Client.connect(**settings, runtime=runtime)
            request = DescribeNamespaceRequest(namespace=client.namespace)
            namespace = await client.workflow_service.describe_namespace(request, retry=True)
    except RPCError as error:
        raise refusal(error) from None
    except (RuntimeError, ValueError, OSError) as error:
        reason = gist(str(error)) or f"no answer in {_CONNECT_SECONDS} s"
        message = f"cannot reach Temporal at {address}: {reason}. Check that it runs, and give --temporal as HOST:PORT"
        raise FlueError("store_unavailable", message) from None
    if not namespace.namespace_info.capabilities.standalone_activities:
        raise FlueError(
            "store_unavailable",
            f"Temporal at {address} has no standalone activities, which flue needs. Use server 1.32 or later, and"
            " do not switch activity.enableStandalone off",
        )
    return client


def gist(text: str) -> str:
    """The innermost message in an error of the SDK's core, which comes as a dump of nested Rust values."""
    return one_line([text, *re.findall(r'message: "([^"]+)"', text)][-1], 300).rstrip(".")


def refusal(error: RPCError) -> FlueError:
    message = f"Temporal refused: {gist(error.message)}. Check the server and the TEMPORAL_* variables"
    return FlueError("store_unavailable", message)
