"""What a name that is not `provider/model` stands for: one model's display name, or a mistake."""

from difflib import get_close_matches

from flue._util.text import one_line
from flue.errors import FlueError
from flue.models import catalog
from flue.models.providers.plugins import plugin_names
from flue.models.providers.vendors import BUILT_IN, find_provider, is_configured
from flue.project.config import Config


def name_for(given: str, config: Config) -> str:
    """The `provider/model` with this display name. Of several, the one whose provider is set up."""
    wanted = given.casefold()
    known = [(provider, entry) for provider in catalog.PROVIDERS for entry in catalog.listed(provider)]
    named = [(provider, entry) for provider, entry in known if entry.name and entry.name.casefold() == wanted]
    usable = [pair for pair in named if (found := find_provider(pair[0], config)) and is_configured(found, config)]
    names = [f"{provider}/{entry.id}" for provider, entry in usable or named]
    if len(names) == 1:
        return names[0]
    shown = repr(one_line(given, 200))
    if names:
        raise FlueError("model_not_found", f"{shown} is the name of several models; use one of {', '.join(names)}")
    providers = sorted({*BUILT_IN, *config.providers, *plugin_names()})
    first, _, id = given.partition("/")
    if first in providers and not id:
        raise FlueError("model_not_found", f"{shown} names no model; write {first}/MODEL. `flue models` lists some")
    guesses = [f"{provider}/{entry.id}" for provider, entry in known if entry.id.casefold() == wanted]
    guesses += [f"{close}/{id}" for close in get_close_matches(first.lower()[:50], providers, 1) if id]
    guesses += ["flue/echo"] if first == "flue" else []
    guess = f" Did you mean {guesses[0]}?" if guesses else ""
    raise FlueError(
        "model_not_found",
        f"{shown} names no known provider.{guess} Write provider/model, with one of {', '.join(providers)};"
        " flue/echo is a dry run, and `flue models` lists models",
    )
