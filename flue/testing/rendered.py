"""An agent rendered on its own, with no model or store, and its tools called directly."""

from collections.abc import Mapping
from typing import Any

from flue._util.event_loop import borrowed_loop
from flue._util.text import json_copy
from flue.authoring.agent import Agent, AgentFunction, as_agent
from flue.authoring.render import AgentSpec, Delivery, Inputs
from flue.authoring.render import render as render_once
from flue.authoring.state import State
from flue.events import Event, Logged
from flue.interfaces.model import Model
from flue.interfaces.stand_in import StandIn
from flue.messages import ToolSpec
from flue.runner.runner import Runner
from flue.runtime.options import RunOptions
from flue.runtime.scope import Scope
from flue.testing.scripted import ScriptedModel
from flue.toolset import Toolset


def render(
    agent: AgentFunction,
    message: str = "",
    *,
    data: Any = None,
    state: Mapping[str, Any] | None = None,
    model: StandIn | None = None,
    sandbox: Any = None,
    resources: Mapping[Any, Any] | None = None,
) -> "Rendered":
    """Render `agent` for this message, creation data and state. `model` and `sandbox` serve its tools' contexts."""
    inputs = Inputs(Delivery(message, (), "test"), State(json_copy(dict(state or {}))), json_copy(data))
    options = RunOptions(stand_in=model or ScriptedModel(), resources=resources or {})
    return Rendered(as_agent(agent), inputs, options, sandbox)


class Rendered:
    """What the agent function asks for. After each `call` it is rendered again, as in a run."""

    def __init__(self, agent: Agent, inputs: Inputs, options: RunOptions, sandbox: Any) -> None:
        self._agent = agent
        self._inputs = inputs
        self._options = options
        self._sandbox = sandbox
        self.latest: AgentSpec = render_once(agent, inputs)
        """All that the hooks asked for, such as `limits` and `mcp`."""
        self.data: dict[str, list[Any]] = {}
        """What the tools gave to data writers."""
        self.logs: list[str] = []

    @property
    def instructions(self) -> str:
        return "\n\n".join(self.latest.instructions)

    @property
    def status(self) -> str:
        return "\n\n".join(self.latest.status_texts)

    @property
    def tools(self) -> dict[str, ToolSpec]:
        """The tools of `use_tool`, as the model sees them."""
        return {name: tool.spec for name, tool in self.latest.tools.items()}

    @property
    def model(self) -> str | Model | None:
        return self.latest.model.model if self.latest.model else None

    @property
    def subagents(self) -> dict[str, str]:
        """Maps each subagent's name to its description."""
        return {name: subagent.description for name, subagent in self.latest.subagents.items()}

    @property
    def state(self) -> dict[str, Any]:
        state = self._inputs.state
        return dict(json_copy(state.defaults | state.values))

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call a tool with arguments that go through JSON, as a model's do. Gives its value, or raises its error."""
        with borrowed_loop() as loop:
            return loop.run(self.acall(tool, **arguments))

    async def acall(self, tool: str, /, **arguments: Any) -> Any:
        """`call`, for async tests."""
        if tool not in self.latest.tools:
            raise LookupError(f"this render has no tool {tool!r}; it has {', '.join(self.latest.tools) or 'none'}")
        state = self._inputs.state
        tools = self.latest.tools
        neighbours = [other.injected for other in tools.values() if other.injected]
        async with (
            Runner() as runner,
            runner.scratch_run(self._agent, self._inputs, self._options, self._listen) as run,
        ):
            run.toolset = _GivenSandbox(self._sandbox)
            try:
                with state.transaction() as transaction:
                    async with Scope(run, "call_0", transaction, parent="call_0", neighbours=neighbours) as scope:
                        return await tools[tool].call(json_copy(arguments), scope)
            finally:
                changes = state.commit(transaction)
                for name, value in changes.data if changes else ():
                    self.data.setdefault(name, []).append(value)
                self.latest = render_once(self._agent, self._inputs)

    def _listen(self, event: Event) -> None:
        if isinstance(event, Logged):
            self.logs.append(event.text)


class _GivenSandbox(Toolset):
    def __init__(self, sandbox: Any) -> None:
        self._sandbox = sandbox

    @property
    def sandbox(self) -> Any:
        if self._sandbox is None:
            raise RuntimeError("this tool uses the sandbox; pass one as render(..., sandbox=...)")
        return self._sandbox
