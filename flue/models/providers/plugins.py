"""Providers that other packages bring, in the entry-point group `flue.providers`."""

from importlib_metadata import entry_points

from flue.errors import FlueError, user_code_error
from flue.interfaces.model import Model

_GROUP = "flue.providers"


def plugin_names() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


def plugin_model(provider: str, id: str) -> Model | None:
    """The entry point is called with the model's id. None if no package brings this provider."""
    found = {point.value: point for point in entry_points(group=_GROUP, name=provider)}
    if len(found) > 1:
        problem = f"several packages bring the provider {provider}: {', '.join(sorted(found))}. Uninstall all but one"
        raise FlueError("model_not_found", problem)
    if not found:
        return None
    target, point = found.popitem()
    try:
        model = point.load()(id)
    except FlueError:
        raise
    except (Exception, SystemExit) as error:
        raise user_code_error("model_not_found", f"the provider plug-in {provider} ({target}) failed", error) from error
    if not isinstance(model, Model):
        problem = f"the provider plug-in {provider} ({target}) gave a {type(model).__name__}; it must give a flue.Model"
        raise FlueError("model_not_found", problem)
    model.name = f"{provider}/{id}"
    return model
