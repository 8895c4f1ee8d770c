"""One model call, retried and then handed to the fallbacks."""

import asyncio
import time

from flue._util.redaction import mask
from flue.errors import FlueError, user_code_error
from flue.events import Answered, Listener, Retrying
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import AssistantMessage, Tokens
from flue.models.failures import ProviderError
from flue.models.retry import LONGEST_WAIT, delay_before_retry
from flue.runtime.run import Strand

_FAULTS_OF_THE_REQUEST = ("overflow", "reasoning", "images")


async def call_model(strand: Strand, request: Request, on_delta: Listener | None) -> Answered:
    """Raises `ProviderError` only where a changed request may pass, and else the run's `FlueError`."""
    retries = 0
    while True:
        model, draft, started = strand.models[0], Draft(on_delta), time.monotonic()
        try:
            await model.answer(request, draft)
            message = AssistantMessage(draft.parts(), model.name, request.binding)
            return Answered(message, draft.stop, draft.tokens, time.monotonic() - started)
        except ProviderError as error:
            failure = error
        except asyncio.CancelledError:
            if draft.tokens != Tokens() or not model.priced:  # the envelope stores it
                strand.run.journal.tally.add(draft.tokens)
            raise
        except FlueError as error:  # not the provider's doing, such as a replay that differs
            strand.run.failure = error
            raise
        except (Exception, SystemExit) as error:
            raise user_code_error("provider_error", f"the model {model.name} failed", error) from error
        finally:
            draft.show()
        if draft.tokens != Tokens():  # it failed, and was billed
            await strand.record(Answered(AssistantMessage((), model.name), "error", draft.tokens, 0.0))
        if failure.kind in _FAULTS_OF_THE_REQUEST:
            raise failure
        if (delay := delay_before_retry(failure, retries)) is None:
            fall_back(strand, failure, retries)
            retries = 0
        else:
            retries += 1
            strand.emit(Retrying(mask(failure.message), model.name, delay))
            await asyncio.sleep(delay)


def fall_back(strand: Strand, failure: ProviderError, retries: int = 0) -> None:
    """Give up on the current model for the rest of the run. Raises if it was the last."""
    model, *others = strand.models
    if others:
        strand.models = others
        strand.emit(Retrying(mask(failure.message), others[0].name, 0.0))
        return
    message, details = f"{model.name}: {failure.message.rstrip('.')}", failure.details
    if failure.kind == "overflow":
        message += ". Shorten the instructions or the message, or use a model with a larger window"
    elif failure.retry_after and failure.retry_after > LONGEST_WAIT:
        message += f". It asks for a wait of {failure.retry_after:.0f} s; try again then"
        details = (details or {}) | {"retryAfter": failure.retry_after}
    elif retries:
        message += f" (tried {retries + 1} times)"
    raise FlueError(failure.type, message, details)
