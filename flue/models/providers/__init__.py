"""From `provider/model`, or a display name, to a model that is ready to ask."""

from collections.abc import Sequence

from msgspec.structs import replace

from flue.errors import FlueError
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request, WrapperModel
from flue.models import catalog
from flue.models.catalog.prices import Rate, cost_of, rates_for
from flue.models.providers.vendors import connect, find_provider
from flue.project.config import Config, ModelConfig


def resolve_model(name: str | Model, config: Config) -> Model:
    """Raises `FlueError` if the name is unknown or its provider is not set up. Any model id is accepted."""
    if not isinstance(name, str):
        return name
    if not (name := name.strip()):
        raise FlueError(
            "model_not_found",
            'no model is named. Pass --model provider/model, call use_model("provider/model") or set FLUE_MODEL;'
            " flue/echo is a dry run that needs no key",
        )
    provider, _, id = name.partition("/")
    if (model := _from_provider(provider, id, config) if id else None) is None:
        from flue.models.providers.names import name_for

        return resolve_model(name_for(name, config), config)
    settings = config.models.get(name, ModelConfig())
    entry = catalog.find(provider, id) or catalog.Entry(id)
    model.context_window = settings.context_window or model.context_window or entry.window
    rates = rates_for(name, entry.rates, settings)
    return _Metered(model, rates, settings) if rates or settings.max_tokens else model


def priced(model: Model) -> Model:
    if not model.priced:
        raise FlueError(
            "model_not_found",
            f"a cost limit needs a price, and none is known for {model.name}. Set input_price and output_price"
            f' under [models."{model.name}"] in flue.config.toml, or drop the limit',
        )
    return model


def _from_provider(name: str, id: str, config: Config) -> Model | None:
    if provider := find_provider(name, config):
        return connect(provider, id, config)
    if name == "flue":
        from flue.models.echo import Echo

        return Echo() if id == "echo" else None
    from flue.models.providers.plugins import plugin_model

    return plugin_model(name, id)


class _Metered(WrapperModel):
    """Any model, with the prices and the token limit that the catalog and the config give it."""

    def __init__(self, model: Model, rates: Sequence[Rate], settings: ModelConfig) -> None:
        super().__init__(model)
        self.priced = model.priced or bool(rates)
        self._rates = rates
        self._settings = settings

    async def answer(self, request: Request, draft: Draft) -> None:
        if request.max_tokens is None and self._settings.max_tokens:
            request = replace(request, max_tokens=self._settings.max_tokens)
        try:
            await self.wrapped.answer(request, draft)
        finally:  # a failed attempt is billed too
            tokens = draft.tokens
            # A cost that the provider reports beats the catalog, and the config beats both.
            is_open = tokens.cost is None or self._settings.input_price is not None
            if self._rates and is_open and (tokens.input or tokens.output):
                draft.tokens = replace(tokens, cost=cost_of(tokens, self._rates))
