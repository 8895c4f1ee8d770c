"""The tool `task`, through which a model hands work to a subagent."""

import asyncio
from typing import Any, cast

from msgspec import UNSET
from msgspec.structs import replace

from flue._util.redaction import mask
from flue._util.text import fix_surrogates
from flue.authoring.render import Delivery, Subagent
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.events import Prompted
from flue.messages import Text, ToolSpec, UserMessage
from flue.runtime.middleware.limits import Budget
from flue.runtime.run import AgentRun
from flue.runtime.scope import Scope

MAX_DEPTH = 4


def task_tool(subagents: dict[str, Subagent]) -> Tool:
    catalog = "\n".join(f"- {name}: {subagent.description}" for name, subagent in subagents.items())
    spec = ToolSpec(
        "task",
        "Hand a task to another agent and get its answer. It sees only your prompt, so put in all that it needs."
        f" Tasks in one turn run at the same time. The agents:\n{catalog}",
        {
            "type": "object",
            "properties": {"agent": {"type": "string", "enum": list(subagents)}, "prompt": {"type": "string"}},
            "required": ["agent", "prompt"],
        },
    )

    async def task(arguments: dict[str, Any], context: ToolContext) -> Any:
        subagent = subagents.get(str(arguments.get("agent")))
        prompt = arguments.get("prompt")
        if not subagent or not isinstance(prompt, str) or not prompt.strip():
            raise ToolError(f"Give `agent`, one of {', '.join(subagents)}, and a `prompt`.")
        scope = cast(Scope, context)
        return await scope.perform(_run_subagent(scope, subagent, prompt))

    # The task itself changes nothing. Each call that the subagent makes is put to the same approval.
    return Tool(spec, task, read_only=True, resumable=True)


async def _run_subagent(scope: Scope, subagent: Subagent, prompt: str) -> Any:
    parent = scope.agent_run
    if _subagent_depth(parent) >= MAX_DEPTH:
        raise ToolError(f"Subagents may be nested only to a depth of {MAX_DEPTH}. Do this task yourself.")
    inputs = replace(parent.inputs, delivery=Delivery(prompt, (), parent.inputs.delivery.conversation_id))
    history = parent.run.conversation.history_of(scope.call_id)
    child = AgentRun(parent.run, subagent.agent, inputs, history, parent=parent, id=scope.call_id, model=subagent.model)
    child.is_subagent = True
    if child.spec.harness:
        raise ToolError("A subagent cannot use a harness.")
    if history.request is None:  # else an earlier run began this task
        await child.record(Prompted(UserMessage((Text(mask(fix_surrogates(prompt))),))))
    await _run_within_its_limits(child)
    return history.progress.reply if history.progress.result is UNSET else history.progress.result


async def _run_within_its_limits(child: AgentRun) -> None:
    """Its own `use_limits` add to those of the run, and fail only its task."""
    limits = child.spec.limits
    if limits:
        child.inner_middleware = (Budget(limits, whose="the subagent's"), *child.inner_middleware)
    timer = asyncio.timeout(limits.timeout if limits else None)
    try:
        async with timer:
            await child.run.services.run_child(child)
    except TimeoutError:
        if not timer.expired():
            raise
        raise ToolError("The subagent ran out of time. Its earlier calls have had their effects.") from None


def _subagent_depth(agent_run: AgentRun) -> int:
    return 1 + _subagent_depth(agent_run.parent) if agent_run.parent and agent_run.is_subagent else 0
