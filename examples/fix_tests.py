"""Works on a project until its tests pass. The tests decide when it is done, not the model.

flue run examples/fix_tests.py -m "Make the tests pass." --data '{"command": "python -m pytest -q"}'
"""

from dataclasses import dataclass

from flue import (
    ToolContext,
    ToolError,
    agent,
    isolated,
    tool,
    use_agent_finish,
    use_initial_data,
    use_limits,
    use_persistent_state,
    use_sandbox,
    use_tool,
)


@dataclass
class Suite:
    command: str = "python -m pytest -q"


@agent
def fix_tests() -> str:
    use_sandbox(isolated())
    use_limits(max_turns=60)
    suite = use_initial_data(Suite)
    passed, set_passed = use_persistent_state("passed", False)

    @use_tool
    @tool(terminal=True)
    async def submit(context: ToolContext) -> str:
        """Run the tests. If they pass, the work is done; if not, you get their output."""
        done = await context.sandbox.exec(suite.command, 600)
        set_passed(done.exit_code == 0)
        if done.exit_code:
            raise ToolError(done.output)
        return "The tests pass."

    @use_agent_finish
    def insist() -> str | None:
        set_passed(False)  # the next message must earn it again
        return None if passed else "The tests have not passed yet. Go on, then call submit."

    return (
        f"Make `{suite.command}` pass. Run it, find the cause of each failure, and fix the code."
        " Do not weaken or skip a test. Call submit when you are done."
    )
