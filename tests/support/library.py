"""For tests that call the library with a scripted model."""

import pytest

import flue
from flue.messages import ToolResult


def failure(agent, message="go", **keywords):
    """The error of a run that must fail."""
    with pytest.raises(flue.FlueError) as raised:
        flue.run(agent, message, **keywords)
    return raised.value


def using(*hooks):
    """An agent that calls each `(hook, argument)`. A bare function is offered as a tool."""

    def agent():
        for item in hooks:
            hook, argument = item if isinstance(item, tuple) else (flue.use_tool, item)
            hook(argument)

    return agent


def tool_results(model, request=-1):
    return [message.text for message in model.requests[request].messages if isinstance(message, ToolResult)]
