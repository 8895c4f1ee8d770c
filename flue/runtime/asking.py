"""One turn of the model, with the history shortened or repaired if the provider cannot take it as it is."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

from msgspec.structs import replace

from flue._util.text import digest, one_line
from flue.errors import FlueError
from flue.events import Answered, Repaired
from flue.interfaces.model import Request
from flue.messages import Image, Message, ToolCall, ToolResult, ToolSpec
from flue.models.failures import ProviderError
from flue.runtime.attempts import call_model, fall_back
from flue.runtime.compaction import Compactor
from flue.runtime.history import repaired
from flue.runtime.run import Strand


async def ask(strand: Strand, compactor: Compactor, instructions: str, tools: Sequence[ToolSpec]) -> None:
    choice, journal = strand.choice, strand.run.journal
    request = replace(choice.request(), instructions=instructions, tools=tools, binding=digest([instructions, tools]))
    request = replace(request, cache_key=journal.conversation.uid)
    await compactor.make_room(request)
    strand.run.begin_turn()
    turn = await _answer(strand, compactor, request)
    parts = tuple(
        replace(part, id=journal.unique_id(part.id)) if isinstance(part, ToolCall) else part
        for part in turn.message.parts
    )
    await strand.record(replace(turn, message=replace(turn.message, parts=parts)))
    if turn.stop == "length":
        raise FlueError("output_truncated", "the reply was cut by the token limit; raise max_tokens in use_model()")
    if turn.stop == "refusal":
        raise FlueError("refused", f"the model declined: {one_line(turn.message.text, 300) or 'it gave no reason'}")


async def _answer(strand: Strand, compactor: Compactor, request: Request) -> Answered:
    overflows, repairs = 0, list[Repaired]()
    while True:
        messages = tuple(reduce(repaired, repairs, strand.history.messages))
        try:
            turn = await call_model(strand, replace(request, messages=messages), strand.emit)
        except ProviderError as failure:
            kind, is_last = failure.kind, len(strand.models) == 1  # a fallback may be able to see the images
            if kind == "overflow" and await compactor.relieve(overflows):
                overflows += 1
            elif (kind == "reasoning" or (kind == "images" and is_last)) and _holds(messages, kind):
                repairs.append(Repaired(kind))
            else:
                fall_back(strand, failure)
                repairs.clear()
        else:
            for repair in repairs:  # only now, because one that did not help would have lost something for nothing
                await strand.record(replace(repair, at=turn.at))
            return turn


def _holds(messages: Sequence[Message], what: Literal["reasoning", "images"]) -> bool:
    """Whether a repair would change anything. After one it would not, so each is tried once."""
    parts = [
        part for message in messages for part in (message.images if isinstance(message, ToolResult) else message.parts)
    ]
    if what == "images":
        return any(isinstance(part, Image) for part in parts)
    return any(not isinstance(part, Image) and part.vendor for part in parts)
