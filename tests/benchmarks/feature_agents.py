"""The agents that features.py times. A workflow's message is the size of its work."""

import asyncio
from typing import Annotated

import flue
from flue import Resource, ToolContext, agent, tool, use_tool, workflow


def add(a: int, b: int) -> int:
    return a + b


@agent
def plain():
    use_tool(add)
    return "Answer briefly."


def use_nested_tools(constrained):
    import pydantic

    pydantic.TypeAdapter(int), pydantic.Field()  # both agents pay for importing pydantic
    for number in range(30):

        @use_tool
        @tool(name=f"add{number or ''}")
        def add(a: int, b: int, note: Annotated[str, pydantic.Field(max_length=9)] if constrained else str = "") -> int:
            return a + b


@agent
def plain_tools():
    use_nested_tools(constrained=False)


@agent
def constrained_tools():
    use_nested_tools(constrained=True)


@agent
def with_hooks():
    use_tool(add)

    @flue.use_tool_call
    async def around_tool(call, proceed):
        return await proceed(call)

    @flue.use_model_call
    async def around_model(request, proceed):
        return await proceed(request)


@agent
def with_status():
    total, set_total = flue.use_persistent_state("total", 0)
    flue.use_status(f"The total is {total}.")

    @use_tool
    def add(a: int, b: int) -> int:
        set_total(total + b)
        return a + b


@agent
def with_resource():
    @use_tool
    def add(a: int, b: int, sums: Annotated[list, Resource(list)]) -> int:
        sums.append(a + b)
        return sums[-1]


@agent
def with_approval():
    use_tool(tool(approval=lambda a: a < 0)(add))


@agent
def with_nested_runs():
    @use_tool
    async def add(a: int, b: int) -> str:
        return (await flue.arun(plain, f"Add {a} and {b}.")).message


@agent
def with_subagent():
    flue.use_subagent(plain, description="Adds numbers.")


@workflow
async def fan_out(size: str):
    await asyncio.gather(*(flue.arun(plain, f"Item {number}.") for number in range(int(size))))


@workflow
def in_order(size: str):
    for number in range(int(size)):
        flue.run(plain, f"Item {number}.")


@workflow
def steps(size: str, context: ToolContext):
    for number in range(int(size)):
        context.step(f"step {number}", lambda: "done")
