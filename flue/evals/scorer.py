"""`@scorer`: a function that says how good a run was, and the case that it is given."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any

from msgspec import Struct

from flue.authoring.functions import name_of
from flue.envelope import Result
from flue.errors import FlueError


class Case(Struct, frozen=True, kw_only=True):
    """One row of an eval's input. A field that the row lacks is None."""

    message: str
    expected: Any = None
    meta: Any = None
    data: Any = None
    id: str | None = None
    """Names the case in reports. Every run has a new conversation, whatever this is."""
    line: int = 0


ScorerFunction = Callable[[Result[Any], Case], bool | float | Awaitable[bool | float]]


class Scorer:
    """Calling it calls the function, so a test can try a scorer by itself."""

    def __init__(self, function: ScorerFunction) -> None:
        if not callable(function):
            raise TypeError(f"a scorer is a function of (result, case), not a {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.function = function
        self.name = name_of(function)
        try:
            inspect.signature(function).bind("result", "case")
        except TypeError:
            raise TypeError(f"the scorer {self.name} must take two parameters, as in (result, case)") from None

    def __call__(self, result: Result[Any], case: Case) -> Any:
        return self.function(result, case)


def scorer(function: ScorerFunction, /) -> Scorer:
    """Mark a sync or async function of `(result, case)` as a scorer. It returns a bool, or a number from 0 to 1."""
    return Scorer(function)


def scorers_in(module: ModuleType) -> dict[str, Scorer]:
    """The scorers that a module defines or imports, by name."""
    scorers: dict[str, Scorer] = {}
    for value in vars(module).values():
        if isinstance(value, Scorer) and scorers.setdefault(value.name, value) is not value:
            raise FlueError("usage_error", f"{module.__file__} has two scorers named {value.name!r}; rename one")
    return scorers
