"""The agent loop."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import UNSET

from flue._util.concurrency import invoke, is_our_cancel
from flue._util.redaction import mask
from flue._util.text import fix_surrogates
from flue.errors import FlueError, user_code_error
from flue.events import Changed, Prompted
from flue.messages import Text, UserMessage
from flue.runtime.asking import ask
from flue.runtime.calls import close_interrupted_calls, run_calls
from flue.runtime.compaction import Compactor
from flue.runtime.hindsight import tools_for_open_calls
from flue.runtime.results import ResultTries
from flue.runtime.run import Strand

SEND_BACKS = 32


async def converse(strand: Strand) -> None:
    """Ask the model and run its tools, until it has nothing more to do."""
    history, tries, compactor = strand.history, ResultTries(), Compactor(strand)

    async def work() -> None:
        while not history.done:
            render = strand.render()
            tools = strand.equipment.tools(render) | tries.tool(render)
            await ask(strand, compactor, strand.equipment.instructions(render), [tool.spec for tool in tools.values()])
            await run_calls(strand, tools)
            strand.run.check()
            if history.done and render.result and history.result is UNSET:
                await prompt(strand, tries.remind())
            if history.result is UNSET:
                tries.check()

    if history.open_calls:
        await close_interrupted_calls(strand, await tools_for_open_calls(strand) | tries.tool(strand.latest))
    if history.done and strand.latest.result and history.result is UNSET:  # cut off just before a reminder
        await prompt(strand, tries.remind())
    await with_callbacks(strand, work)


async def with_callbacks(strand: Strand, work: Callable[[], Awaitable[None]]) -> None:
    """Run the start callbacks, then `work`, again and again while a finish callback has more to say."""
    for callback in strand.latest.on_start:
        await _call_back(strand, callback)
    for sent_back in range(SEND_BACKS + 1):
        await work()
        if not (strand.history.reply or strand.history.worked):
            problem = "the model gave no reply, and did not end on a successful tool call; try again, or rephrase"
            raise FlueError("empty_run", problem)
        replies = [await _call_back(strand, callback) for callback in strand.latest.on_finish]
        if not (more := "\n\n".join(reply for reply in replies if isinstance(reply, str) and reply.strip())):
            return
        if sent_back < SEND_BACKS:
            await prompt(strand, more)
    message = f"a finish callback sent the model back {SEND_BACKS} times and is still not satisfied"
    raise FlueError("limit_exceeded", f"{message}; check its condition")


async def prompt(strand: Strand, text: str) -> None:
    await strand.record(Prompted(UserMessage((Text(mask(fix_surrogates(text))),))))


async def _call_back(strand: Strand, callback: Callable[[], Any]) -> Any:
    try:
        with strand.inputs.state.transaction() as transaction:
            value = await invoke(callback)
    except BaseException as error:
        if is_our_cancel(error) or isinstance(error, KeyboardInterrupt):
            raise
        raise user_code_error(
            "agent_error", f"the callback {getattr(callback, '__name__', callback)} failed", error
        ) from error
    if changes := strand.inputs.state.commit(transaction):
        await strand.record(Changed(changes))
    return value
