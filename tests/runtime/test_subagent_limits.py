"""A subagent's own `use_limits`."""

import asyncio

import flue
from flue.testing import call
from tests.support.library import using


def test_its_limits_fail_only_its_task(script):
    def look() -> str:
        return "nothing"

    def helper():
        flue.use_limits(max_turns=1)
        flue.use_tool(look)

    script.add(call("task", agent="helper", prompt="go"), call("look"), "Done.")
    (task,) = flue.run(using((flue.use_subagent, helper)), "go").calls
    assert "the subagent's limit of 1 turns" in task.result


def test_its_timeout_fails_only_its_task(script):
    async def wait() -> None:
        await asyncio.sleep(30)

    def helper():
        flue.use_limits(timeout=0.2)
        flue.use_tool(wait)

    script.add(call("task", agent="helper", prompt="go"), call("wait"), "Done.")
    (task,) = flue.run(using((flue.use_subagent, helper)), "go").calls
    assert "ran out of time" in task.result
