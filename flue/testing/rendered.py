"""An agent rendered on its own, with no model or store, and its tools called directly."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from flue._util.text import json_copy
from flue.api import arun
from flue.authoring.agent import Agent, AgentFunction
from flue.authoring.render import AgentSpec, Delivery, Inputs
from flue.authoring.render import render as render_once
from flue.authoring.state import State
from flue.authoring.tools import StepNames
from flue.interfaces.model import Model
from flue.interfaces.stand_in import StandIn
from flue.messages import ToolSpec
from flue.runtime.job import as_agent
from flue.testing.scripted import ScriptedModel


def render(
    agent: AgentFunction,
    message: str = "",
    *,
    data: Any = None,
    state: Mapping[str, Any] | None = None,
    model: StandIn | None = None,
    sandbox: Any = None,
) -> "Rendered":
    """Render `agent` for this message, creation data and state. `model` and `sandbox` serve its tools' contexts."""
    inputs = Inputs(Delivery(message, (), "test"), _NotingDefaults(json_copy(dict(state or {}))), json_copy(data))
    return Rendered(as_agent(agent), inputs, model or ScriptedModel(), sandbox)


class Rendered:
    """What the agent function asks for. After each `call` it is rendered again, as in a run."""

    def __init__(self, agent: Agent, inputs: Inputs, model: StandIn, sandbox: Any) -> None:
        self._agent, self._inputs, self._model, self._sandbox = agent, inputs, model, sandbox
        self.latest: AgentSpec = render_once(agent, inputs)
        """All that the hooks asked for, such as `limits` and `mcp`."""
        self.data: dict[str, list[Any]] = {}
        """What the tools gave to data writers."""
        self.logs: list[str] = []

    @property
    def instructions(self) -> str:
        return "\n\n".join(self.latest.instructions)

    @property
    def tools(self) -> dict[str, ToolSpec]:
        """The tools of `use_tool`, as the model sees them."""
        return {name: tool.spec for name, tool in self.latest.tools.items()}

    @property
    def model(self) -> str | Model | None:
        return self.latest.model.model if self.latest.model else None

    @property
    def subagents(self) -> dict[str, str]:
        """Each one's description."""
        return {name: subagent.description for name, subagent in self.latest.subagents.items()}

    @property
    def state(self) -> dict[str, Any]:
        return dict(json_copy(self._inputs.state.values))

    def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call a tool with arguments that go through JSON, as a model's do. Gives its value, or raises its error."""
        return asyncio.run(self.acall(tool, **arguments))

    async def acall(self, tool: str, /, **arguments: Any) -> Any:
        """`call`, for async tests."""
        if tool not in self.latest.tools:
            raise LookupError(f"this render has no tool {tool!r}; it has {', '.join(self.latest.tools) or 'none'}")
        state, context = self._inputs.state, _Context(self.logs, self._model, self._sandbox)
        try:
            with state.transaction() as transaction:
                return await self.latest.tools[tool].call(json_copy(arguments), context)
        finally:
            changes = state.commit(transaction)
            for name, value in changes.data if changes else ():
                self.data.setdefault(name, []).append(value)
            self.latest = render_once(self._agent, self._inputs)


class _NotingDefaults(State):
    """So that a test sees the state that the agent sees."""

    def read(self, name: str, default: Any) -> Any:
        self.values.setdefault(name, json_copy(default))
        return super().read(name, default)


class _Context:
    call_id = "call_0"

    def __init__(self, logs: list[str], model: StandIn, sandbox: Any) -> None:
        self._logs, self._model, self._sandbox = logs, model, sandbox
        self._steps = StepNames()
        self._loop = asyncio.get_running_loop()

    @property
    def sandbox(self) -> Any:
        if self._sandbox is None:
            raise RuntimeError("render() opens no sandbox; pass it one as sandbox=, or test this tool with flue.run")
        return self._sandbox

    def log(self, text: object) -> None:
        self._logs.append(str(text))

    def step(self, name: str, function: Callable[[], Any]) -> Any:
        return self._perform(self._steps.run(self._steps.claim(name), function))

    def prompt(self, text: str, *, result: Any = None) -> Any:
        async def prompt() -> Any:
            done = await arun(Agent(lambda: None, "prompt"), text, model=self._model, result=result, db=":memory:")
            return done.message if result is None else done.result

        return self._perform(prompt())

    def _perform(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            asyncio.get_running_loop()
        except RuntimeError:  # a sync tool, on its thread
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        return work
