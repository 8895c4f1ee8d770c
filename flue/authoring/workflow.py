"""`@workflow`: plain Python that drives agents, and is run wherever an agent is."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from types import FrameType
from typing import Any, Generic, Protocol, TypeVar, overload

from flue._util.concurrency import invoke_on
from flue.authoring.agent import Agent
from flue.authoring.context import Injected, ToolContext
from flue.authoring.functions import body_of, local_names, open_parameters, resolved_annotation
from flue.authoring.hooks import typed_data
from flue.authoring.render import Inputs, current
from flue.schemas.schema import Schema, checked_schema

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Workflow(Agent, Generic[T_co]):
    """Calling it calls the function. `flue.run` runs it with a stored log, so that it can go on after a crash."""

    is_workflow = True

    def __init__(self, function: Callable[..., Any], name: str | None = None, caller: FrameType | None = None) -> None:
        super().__init__(function, name)
        self._names = local_names(body_of(function), caller)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def describe(self) -> None:
        """A workflow calls no hooks. Its render only checks its parameters and the creation data."""
        self.injected  # noqa: B018  (reading it checks the parameters)
        self._arguments(current("workflow").inputs)

    def result_schema(self) -> Schema | None:
        with suppress(TypeError):
            annotation = inspect.signature(self.function).return_annotation
            return checked_schema(resolved_annotation(self.function, annotation, self._names))
        return None

    @cached_property
    def injected(self) -> Injected:
        injected = Injected(self.function)
        parameters = open_parameters(self.function)
        if not parameters or parameters[0].name == "data" or parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
            raise TypeError("a workflow's first parameter gets the message; add one, as in (message: str)")
        for parameter in parameters[1:]:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            is_injected = injected.take(parameter.name, self._annotation(parameter))
            if not (is_injected or parameter.name == "data" or parameter.default is not parameter.empty):
                raise TypeError(
                    f"nothing fills the parameter {parameter.name!r}: after the message, a workflow takes `data`, a"
                    " ToolContext and Resources"
                )
        return injected

    async def call(self, inputs: Inputs, context: ToolContext) -> Any:
        values, thread = await self.injected.values(context)
        return await invoke_on(
            thread, partial(self.function, inputs.delivery.text, **self._arguments(inputs), **values)
        )

    def _arguments(self, inputs: Inputs) -> dict[str, Any]:
        for parameter in open_parameters(self.function)[1:]:
            if parameter.name == "data" and (inputs.data is not None or parameter.default is parameter.empty):
                return {"data": typed_data(inputs.data, self._annotation(parameter))}
        return {}

    def _annotation(self, parameter: inspect.Parameter) -> Any:
        return resolved_annotation(self.function, parameter.annotation, self._names, ToolContext=ToolContext)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[..., Awaitable[T]], /) -> Workflow[T]: ...
    @overload
    def __call__(self, function: Callable[..., T], /) -> Workflow[T]: ...


@overload
def workflow(function: Callable[..., Awaitable[T]], /, *, name: str | None = None) -> Workflow[T]: ...
@overload
def workflow(function: Callable[..., T], /, *, name: str | None = None) -> Workflow[T]: ...
@overload
def workflow(*, name: str | None = None) -> _Decorator: ...
def workflow(function: Any = None, /, *, name: str | None = None) -> Any:
    """Mark a sync or async function as a workflow. Its name is `name`, else the function's.

    The first parameter gets the message, and one named `data` the creation data. Returned text is the reply, and any
    other value is the result.
    """
    if function is None:
        return lambda function: Workflow(function, name, sys._getframe(1))
    if not callable(function):
        raise TypeError(f"give the name by keyword: @workflow(name={function!r})")
    return Workflow(function, name, sys._getframe(1))
