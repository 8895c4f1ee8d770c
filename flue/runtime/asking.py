"""One turn of the model: retried, handed to a fallback if need be, and recorded."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from flue.errors import FlueError
from flue.events import Answered, Retrying
from flue.messages import AssistantMessage, Tokens, ToolCall, ToolSpec
from flue.models.draft import Draft, Part
from flue.models.failures import ProviderError
from flue.models.model import Request
from flue.models.retry import delay_before_retry
from flue.runtime.run import Strand
from flue.text import digest, one_line


async def ask(strand: Strand, instructions: str, tools: Sequence[ToolSpec]) -> None:
    choice = strand.choice
    request = Request(
        instructions,
        tools,
        tuple(strand.history.messages),
        choice.thinking,
        choice.temperature,
        choice.max_tokens,
        cache_key=strand.run.journal.conversation.uid,
        binding=digest([instructions, tools]),
    )
    strand.run.begin_turn()
    turn = await _with_retries(strand, request)
    await strand.record(turn)
    if turn.stop == "length":
        raise FlueError("output_truncated", "the reply was cut by the token limit; raise max_tokens in use_model()")
    if turn.stop == "refusal":
        raise FlueError("refused", f"the model declined: {one_line(turn.message.text, 300) or 'it gave no reason'}")


async def _with_retries(strand: Strand, request: Request) -> Answered:
    retries = 0
    while True:
        model, draft, started = strand.models[0], Draft(strand.emit), time.monotonic()
        try:
            await model.answer(request, draft)
        except ProviderError as error:
            failure = error
        else:
            message = AssistantMessage(_with_unique_ids(strand, draft.parts()), model.name, request.binding)
            return Answered(message, draft.stop, draft.tokens, time.monotonic() - started)
        finally:
            draft.show()
        if draft.tokens != Tokens():  # it failed, and was billed
            await strand.record(Answered(AssistantMessage((), model.name), "error", draft.tokens, 0.0))
        if (delay := delay_before_retry(failure, retries)) is not None:
            retries += 1
        elif len(strand.models) > 1:
            strand.models, delay, retries = strand.models[1:], 0.0, 0
        else:
            raise FlueError(failure.type, f"{model.name}: {failure.message}", failure.details)
        strand.emit(Retrying(strand.run.mask(failure.message), strand.models[0].name, delay))
        await asyncio.sleep(delay)


def _with_unique_ids(strand: Strand, parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """Some servers send no call ids, or the same ones in every turn."""
    taken = strand.run.journal.call_ids

    def unique(call: ToolCall) -> ToolCall:
        id, number = call.id, len(taken)
        while not id or id in taken:
            id, number = f"call_{number}", number + 1
        taken.add(id)
        return replace(call, id=id)

    return tuple(unique(part) if isinstance(part, ToolCall) else part for part in parts)
