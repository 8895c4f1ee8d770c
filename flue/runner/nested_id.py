"""How a nested run is recognized when the workflow or durable tool around it runs again."""

import dataclasses
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

from flue._util.text import canonical_json, digest
from flue.authoring.agent import Agent
from flue.authoring.functions import bound_values
from flue.authoring.render import Delivery, Inputs, render
from flue.authoring.state import State
from flue.errors import FlueError
from flue.runtime.options import RunInput, RunOptions
from flue.runtime.scope import Scope, current_step


def nested_run_id(scope: Scope, agent: Agent, input: RunInput, options: RunOptions) -> str:
    """An id that stays the same when the calling code runs again, whatever the order of its other calls."""
    model = options.model if isinstance(options.model, str | None) else options.model.name
    schema = options.result.schema if options.result else None
    # A finished step does not run again, so the runs inside it are counted apart from the others.
    caller = [scope.call_id, current_step.get()]
    who = [agent.name, *(_particulars(agent, input) if scope.resumable else ())]
    data = canonical_json(input.data_or_none)
    request = digest([caller, who, input.message, data, input.attachments, model, schema, input.id, input.uid])
    scope.nested_runs[request] += 1
    return f"run_{digest([request, scope.nested_runs[request]])[:20]}"


def _particulars(agent: Agent, input: RunInput) -> list[Any]:
    """The agents that one factory makes share a name. They differ in what they were made with, or in what they say."""
    values = bound_values(agent.function)
    particulars: list[Any] = [repr(value) for value in values if _is_constant(value)]
    if len(particulars) == len(values):  # the instructions would add nothing, and may change, as with today's date
        return particulars
    with suppress(FlueError):  # the run itself reports that
        inputs = Inputs(Delivery(input.message, input.attachments, ""), State({}), input.data_or_none)
        particulars.append(render(agent, inputs).instructions)
    return particulars


def _is_constant(value: object) -> bool:
    """A mutable value is left out: the tools of earlier runs may have changed it, and they do not run again."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    if getattr(getattr(value, "__dataclass_params__", None), "frozen", False) and not isinstance(value, type):
        return all(_is_constant(getattr(value, field.name)) for field in dataclasses.fields(value))  # type: ignore[arg-type]
    return isinstance(value, str | int | float | PurePath | Enum | None)
