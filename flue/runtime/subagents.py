"""Side conversations inside a tool call: a subagent's task, or a tool's own prompt."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from flue.authoring.agent import Agent
from flue.authoring.hooks import use_result
from flue.authoring.render import Delivery, Subagent, render
from flue.authoring.tools import Tool, ToolContext, ToolError
from flue.errors import FlueError
from flue.messages import ToolSpec
from flue.runtime.context import CallContext
from flue.runtime.equipment import Equipment, equip
from flue.runtime.loop import converse, prompt
from flue.runtime.run import Strand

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
        assert isinstance(context, CallContext)
        subagent, text = subagents.get(str(arguments.get("agent"))), arguments.get("prompt")
        if not subagent or not isinstance(text, str) or not text.strip():
            raise ToolError(f"Give `agent`, one of {', '.join(subagents)}, and a `prompt`.")
        if context.strand.depth >= MAX_DEPTH:
            raise ToolError(f"Subagents may be nested only to a depth of {MAX_DEPTH}. Do this task yourself.")
        strand = _branch(context.strand, context.call_id, subagent, text)
        async with equip(strand, strand.latest) as strand.equipment:
            await prompt(strand, text)
            await converse(strand)
        history = strand.history
        return (history.reply or history.ended_on) if history.result is UNSET else history.result

    # The task itself changes nothing; each call that the subagent makes is put to the same approval.
    return Tool(spec, task, read_only=True)


async def side_prompt(above: Strand, call_id: str, text: str, result: Any) -> Any:
    """Ask the same model, with no instructions or tools."""
    agent = Agent(lambda: None if result is None else use_result(result), "prompt")
    strand = _branch(above, call_id, Subagent(agent, ""), text)
    strand.equipment = Equipment()
    await prompt(strand, text)
    await converse(strand)
    return strand.history.reply if result is None else strand.typed_result


def _branch(above: Strand, call_id: str, subagent: Subagent, text: str) -> Strand:
    delivery = Delivery(text, (), above.inputs.delivery.conversation_id)
    first = render(subagent.agent, replace(above.inputs, delivery=delivery))
    if first.harness:
        raise ToolError("A subagent cannot use a harness.")
    choice = first.model = first.model or replace(above.choice, model=None)
    own = subagent.model or choice.model
    try:
        models = above.run.models(own, choice.fallbacks) if own else above.models
    except FlueError as error:
        above.run.failure = error  # as a mere error result, it would let the run complete without its subagent
        raise
    return Strand(above.run, subagent.agent, first, models, above, call_id)
