"""One turn of the model: the request, its way through the middleware, and the record of the answer."""

import asyncio
import time
from collections.abc import Mapping

from msgspec.structs import replace

from flue._util.text import digest, one_line
from flue.authoring.tools import Tool
from flue.errors import FlueError, user_code_error
from flue.events import Answered, Instructed, Prompted
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request, Response
from flue.messages import AssistantMessage, Text, Tokens, ToolCall, UserMessage
from flue.models.failures import ProviderError
from flue.runtime.middleware.limits import count_turn
from flue.runtime.results import FINISH
from flue.runtime.run import AgentRun, ModelCall, chain


async def call_model(agent_run: AgentRun, tools: Mapping[str, Tool]) -> None:
    agent_run.run.raise_if_failed()
    await agent_run.prepare_models()
    model = agent_run.models()[0]
    instructions = await _current_instructions(agent_run)
    await record_status(agent_run)
    call = ModelCall(agent_run, model, _request(agent_run, instructions, tools))
    try:
        response = await chain(agent_run.middleware, "model_call", _ask)(call)
    except FlueError:
        await _record_unused(agent_run, call.paid_for)
        raise
    if not call.paid_for:  # a hook has answered, and must not be able to keep the run going for ever
        count_turn(agent_run)
    # A hook may have replaced or changed the response, but what the provider charged stays the same.
    paid = call.paid_for[-1] if call.paid_for else replace(response, tokens=Tokens(cost=0.0))
    await _record_unused(agent_run, call.paid_for[:-1])
    message = _with_unique_ids(agent_run, replace(response.message, model=paid.message.model or model.name))
    await agent_run.record(Answered(message, response.stop, paid.tokens, paid.seconds))
    if response.stop == "length":
        raise FlueError("output_truncated", "the reply was cut by the token limit; raise max_tokens in use_model()")
    if response.stop == "refusal":
        raise FlueError("refused", f"the model declined: {one_line(message.text, 300) or 'it gave no reason'}")
    if response.stop != "end":
        raise FlueError("provider_error", f"the model {model.name} ended its turn with an error; try again")


async def record_status(agent_run: AgentRun) -> None:
    """Add the text of `use_status` to the end of the history, unless the history already says the same."""
    known = agent_run.history.status
    current = dict(agent_run.spec.status)
    if facts := await agent_run.toolset.status(agent_run.spec):
        current["volatile"] = [*facts, *current.get("volatile", [])]
    for kind in ("volatile", "recorded"):
        if kind in current or kind in known:
            text = "\n\n".join(current.get(kind, ["(nothing)"]))
            message = UserMessage((Text(f"<status>\n{text}\n</status>"),), kind)
            if known.get(kind) != message.text:
                await agent_run.record(Prompted(message))


async def _current_instructions(agent_run: AgentRun) -> str:
    """The instructions for the next request. They are stored if they have changed."""
    spec = agent_run.spec
    instructions = "\n\n".join([*spec.instructions, *agent_run.toolset.instructions(spec)])
    if instructions != agent_run.run.conversation.values.instructions.get(agent_run.id, ""):
        await agent_run.record(Instructed(instructions))
    return instructions


def _request(agent_run: AgentRun, instructions: str, tools: Mapping[str, Tool]) -> Request:
    history = agent_run.history
    specs = [tool.spec for tool in tools.values()]
    binding = digest([instructions, specs])
    if history.last_turn and history.last_turn.message.binding not in ("", binding):
        agent_run.run.cache_breaks += 1
    agent_run.cache_key = agent_run.cache_key or binding
    settings = agent_run.model_choice.request()
    return replace(
        settings,
        instructions=instructions,
        tools=specs,
        messages=tuple(history.messages),
        thinking=agent_run.thinking or settings.thinking or agent_run.run.project.config.thinking,
        cache_key=agent_run.cache_key,
        binding=binding,
        tool_choice=_tool_choice(agent_run, settings.tool_choice, tools),
        status="\n\n".join(agent_run.spec.status_texts),
    )


def _tool_choice(agent_run: AgentRun, chosen: str | None, tools: Mapping[str, Tool]) -> str | None:
    progress = agent_run.history.progress
    if "result" in progress.reminders:
        return FINISH
    if chosen in (None, "auto", "none"):
        return chosen
    if any(chosen == tool.get("name", tool.get("type")) for tool in agent_run.model_choice.provider_tools):
        return None if progress.calls else chosen
    if chosen != "required" and chosen not in tools:
        offered = ", ".join(tools) or "none"
        raise FlueError("agent_error", f"tool_choice names {chosen!r}, which is not offered. The tools: {offered}")
    # A model that must always call a tool could never reply, so only a terminal tool stays forced after its call.
    can_end = any(tool.terminal for name, tool in tools.items() if chosen in ("required", name))
    has_called = any(chosen in ("required", call.name) for call in progress.calls)
    return chosen if tools and (can_end or not has_called) else None


async def _ask(call: ModelCall) -> Response:
    """One attempt. Raises `ProviderError`, with the tokens that the attempt was billed."""
    agent_run = call.agent_run
    model = call.model
    draft = Draft(None if call.is_summary else agent_run.emit)
    started = time.monotonic()
    try:
        await model.answer(call.request, draft)
    except ProviderError as error:
        draft.show()
        error.tokens = draft.tokens
        if draft.tokens != Tokens():
            await agent_run.record(Answered(AssistantMessage((), model.name), "error", draft.tokens, 0.0))
        raise
    except asyncio.CancelledError:
        if draft.tokens != Tokens() or not model.priced:  # a cancelled turn is not stored, but it has a cost
            agent_run.run.conversation.totals.add(model.name, draft.tokens)
        raise
    except FlueError as error:  # not the provider's doing, such as a replay that differs
        raise agent_run.run.fail(error) from None
    except (Exception, SystemExit) as error:
        raise user_code_error("provider_error", f"the model {model.name} failed", error) from error
    finally:
        draft.show()
    message = AssistantMessage(draft.parts(), model.name, call.request.binding)
    call.paid_for.append(Response(message, draft.stop, draft.tokens, time.monotonic() - started))
    return call.paid_for[-1]


async def _record_unused(agent_run: AgentRun, responses: list[Response]) -> None:
    """Count the cost of responses that a hook did not pass on."""
    for response in responses:
        empty = AssistantMessage((), response.message.model)
        await agent_run.record(Answered(empty, "error", response.tokens, response.seconds))


def _with_unique_ids(agent_run: AgentRun, message: AssistantMessage) -> AssistantMessage:
    unique_id = agent_run.run.conversation.unique_id
    parts = (replace(part, id=unique_id(part.id)) if isinstance(part, ToolCall) else part for part in message.parts)
    return replace(message, parts=tuple(parts))
