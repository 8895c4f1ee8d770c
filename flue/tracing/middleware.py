"""The middleware that makes the spans, by the GenAI semantic conventions."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from flue import __version__
from flue._util.redaction import mask
from flue.errors import FlueError, summary
from flue.interfaces.model import Response
from flue.messages import Tokens
from flue.runtime.run import AgentRun, Middleware, ModelCall, Paused, ProceedWithModel, ProceedWithTool, ToolInvocation
from flue.tracing import content

# The conventions' names for the providers that flue calls otherwise.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_FINISH_REASONS = {"end": "stop", "length": "length", "refusal": "content_filter", "error": "error"}


class Tracing(Middleware):
    """Each attempt at a model call gets a span of its own, so a retry shows as a failed span and a second one."""

    def __init__(self, provider: TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("flue", __version__, provider)
        self._with_text = content.is_wanted()

    async def run(self, agent_run: AgentRun, proceed: Callable[[AgentRun], Awaitable[None]]) -> None:
        agent = agent_run.agent
        kind = "workflow" if agent.is_workflow else "agent"
        attributes = {f"gen_ai.{kind}.name": agent.name, "gen_ai.conversation.id": agent_run.run.conversation.row.id}
        with self._span(f"invoke_{kind}", agent.name, attributes):
            await proceed(agent_run)

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        provider, _, model = call.model.name.partition("/")
        request = call.request
        attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or provider,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.conversation.id": call.agent_run.run.conversation.row.id,
        }
        with self._span("chat", model or provider, attributes, SpanKind.CLIENT) as span:
            with_text = self._with_text and span.is_recording()
            if with_text:
                span.set_attributes(content.request_attributes(request))
            response = await proceed(call)
            finish_reason = "tool_call" if response.stop == "end" and response.calls else _FINISH_REASONS[response.stop]
            span.set_attributes({"gen_ai.response.finish_reasons": [finish_reason], **_usage(response.tokens)})
            if with_text:
                span.set_attributes(content.response_attributes(response, finish_reason))
            return response

    async def tool_call(self, invocation: ToolInvocation, proceed: ProceedWithTool) -> Any:
        call = invocation.call
        attributes = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
        with self._span("execute_tool", call.name, attributes) as span:
            if self._with_text:
                span.set_attribute("gen_ai.tool.call.arguments", content.tool_text(call.arguments))
            value = await proceed(invocation)
            if self._with_text and not invocation.tools[call.name].is_finish:
                span.set_attribute("gen_ai.tool.call.result", content.tool_text(value))
            return value

    @contextmanager
    def _span(
        self, operation: str, subject: str, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
    ) -> Iterator[Span]:
        has_parent = trace.get_current_span().get_span_context().is_valid
        carrier = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            context=None if has_parent else TraceContextTextMapPropagator().extract(carrier),
            kind=kind,
            attributes={"gen_ai.operation.name": operation}
            | {name: value for name, value in attributes.items() if value is not None},
            # An error's words may quote a message or a secret, so they are set below, and only on request.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                span.set_attribute("error.type", _error_type(error))
                span.set_status(StatusCode.ERROR, mask(summary(error)) if self._with_text else None)
                raise


def _usage(tokens: Tokens) -> dict[str, int | float]:
    cost = {} if tokens.cost is None else {"flue.usage.cost": tokens.cost}
    return {
        "gen_ai.usage.input_tokens": tokens.input,
        "gen_ai.usage.output_tokens": tokens.output,
        "gen_ai.usage.cache_read.input_tokens": tokens.cached,
        "gen_ai.usage.cache_creation.input_tokens": tokens.cache_written,
        **cost,
    }


def _error_type(error: BaseException) -> str:
    if isinstance(error, FlueError):
        return error.type
    if isinstance(error, Paused):
        return "approval_unavailable"
    return "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__
