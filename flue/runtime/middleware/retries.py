"""What happens when a model call fails: it is tried again, repaired, or handed to a fallback."""

import asyncio
import time
from functools import reduce

from msgspec.structs import replace

from flue._util.redaction import mask
from flue.errors import FlueError
from flue.events import Repaired, Retrying
from flue.interfaces.model import Response
from flue.messages import AssistantMessage, Message, Text, ToolResult
from flue.models.failures import ProviderError
from flue.runtime.history import repaired
from flue.runtime.run import Middleware, ModelCall, ProceedWithModel

RETRIES = 3
LONGEST_WAIT = 60.0

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_LOADING_PAUSE = 1.0


class Retry(Middleware):
    """Asks the same model again after a failure that may be temporary."""

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        started = time.monotonic()
        attempts = 0
        while True:
            attempts += 1
            try:
                return await proceed(replace(call, attempt=attempts))
            except ProviderError as error:
                error.attempts = attempts
                if (delay := _delay(call, error, time.monotonic() - started)) is None:
                    raise
                if error.kind != "loading" or attempts == 1:
                    call.agent_run.emit(Retrying(mask(error.message), call.model.name, delay))
            await asyncio.sleep(delay)


def _delay(call: ModelCall, error: ProviderError, waited: float) -> float | None:
    """Seconds to wait before the next attempt, or None if another is of no use."""
    import random

    if error.kind == "loading":  # the run's timeout bounds this wait
        return _LOADING_PAUSE
    backoff = min(_FIRST_PAUSE * 2.0 ** min(error.attempts - 1, 10), _LONGEST_PAUSE) * random.uniform(0.75, 1.0)
    delay = backoff if error.retry_after is None else error.retry_after
    if error.kind == "rate_limit" and waited + delay <= call.agent_run.run.options.rate_limit_timeout:
        return delay if delay or error.attempts == 1 else backoff  # "Retry-After: 0" must not cause a busy loop
    chosen_retries = call.agent_run.model_choice.retries
    retries = RETRIES if chosen_retries is None else chosen_retries
    may_retry = error.kind in ("transient", "rate_limit") and error.attempts <= retries
    return delay if may_retry and delay <= LONGEST_WAIT else None


class Repair(Middleware):
    """Asks once more without the stored reasoning, or the older images, that the provider has rejected."""

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        repairs: list[Repaired] = []
        messages = list(call.request.messages)
        while True:
            try:
                response = await proceed(replace(call, request=replace(call.request, messages=tuple(messages))))
                break
            except ProviderError as error:
                if error.kind == "reasoning" and any(map(_has_signature, messages)):
                    repairs.append(Repaired("reasoning"))
                elif error.kind == "images" and _may_drop_images(call, messages):
                    repairs.append(Repaired("images"))
                else:
                    raise
            messages = reduce(repaired, repairs, list(call.request.messages))
        for repair in repairs:  # only now, because a repair that did not help would lose something for nothing
            await call.agent_run.record(replace(repair, at=time.time()))
        return response


def _has_signature(message: Message) -> bool:
    return isinstance(message, AssistantMessage) and any(part.vendor for part in message.parts)


def _may_drop_images(call: ModelCall, messages: list[Message]) -> bool:
    """Not while a fallback is left that may accept them, nor if the message being answered has an image itself."""
    request = call.agent_run.history.request
    if len(call.agent_run.models()) > 1 or (request and _has_image(request) and request in messages):
        return False
    return any(map(_has_image, messages))


def _has_image(message: Message) -> bool:
    if isinstance(message, ToolResult):
        return bool(message.images)
    return not isinstance(message, AssistantMessage) and not all(isinstance(part, Text) for part in message.parts)


class Fallback(Middleware):
    """Gives up on a model that has failed, for the rest of the run, and asks the next."""

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        agent_run = call.agent_run
        models = agent_run.models()
        while True:
            model = models[0]
            try:
                request = replace(call.request, messages=tuple(agent_run.history.messages))
                if request.headers and not agent_run.headers_are_for(model):
                    request = replace(request, headers={})
                return await proceed(replace(call, model=model, request=request))
            except ProviderError as error:
                if error.kind == "refused" or models == [model]:
                    raise _final_error(model.name, error) from None
                if models[0] is model:  # else a subagent that shares the list has moved on already
                    del models[0]
                agent_run.emit(Retrying(mask(error.message), models[0].name, 0.0))


def _final_error(model: str, error: ProviderError) -> FlueError:
    message = f"{model}: {error.message.rstrip('.')}"
    details = error.details
    if error.kind == "overflow":
        message += ". Shorten the instructions or the message, or use a model with a larger window"
    elif error.kind == "images":
        message += ". Use a model that takes this attachment"
    elif error.retry_after and error.retry_after > LONGEST_WAIT:
        message += f". It asks for a wait of {error.retry_after:.0f} s; try again then"
        details = (details or {}) | {"retryAfter": error.retry_after}
    elif error.attempts > 1:
        message += f" (tried {error.attempts} times)"
    return FlueError(error.type, message, details)
