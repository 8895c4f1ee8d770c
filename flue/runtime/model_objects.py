"""Keeps the `Model` objects that an agent function makes from one render to the next."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from flue.authoring.model_choice import ModelChoice
from flue.interfaces.model import Model


class ModelObjects:
    """`use_model(MyModel())` makes an object at each render. The first one serves the run, so that it keeps its state.

    An object that exists outside the render is used as it is, even if another has the same class and name.
    """

    def __init__(self) -> None:
        self._outside_render: list[Model] = []
        self._first_made: dict[tuple[int, type, str], Model] = {}

    def stabilize(self, choice: ModelChoice, render_again: Callable[[], ModelChoice | None]) -> ModelChoice:
        models = [choice.model, *choice.fallbacks]
        if all(isinstance(model, str | None) or _is_among(model, self._outside_render) for model in models):
            return choice
        second_choice = render_again() or choice
        again = [second_choice.model, *second_choice.fallbacks]
        stable = [self._stable(position, model, again) for position, model in enumerate(models)]
        return replace(choice, model=stable[0], fallbacks=tuple(stable[1:]))

    def _stable(self, position: int, model: str | Model | None, again: list[str | Model | None]) -> str | Model | None:
        if isinstance(model, str | None):
            return model
        if _is_among(model, again):
            if not _is_among(model, self._outside_render):
                self._outside_render.append(model)
            return model
        return self._first_made.setdefault((position, type(model), model.name), model)


def _is_among(model: object, models: Iterable[object]) -> bool:
    return any(model is other for other in models)
