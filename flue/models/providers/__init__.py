"""From `provider/model`, or a display name, to a model that is ready to ask."""

from collections.abc import Sequence
from importlib import import_module

from msgspec.structs import replace

from flue.errors import FlueError, option
from flue.interfaces.draft import Draft
from flue.interfaces.model import Model, Request, WrapperModel
from flue.models import catalog
from flue.models.catalog.prices import Rate, cost_of, rates_for
from flue.models.providers.vendors import CLOUDS, Provider, Target, endpoint_of, find_provider
from flue.project.config import Config, ModelConfig


def resolve_model(name: str | Model, config: Config) -> Model:
    """Raises `FlueError` if the name is unknown or its provider is not set up. Any model id is accepted."""
    if not isinstance(name, str):
        return name
    if not (name := name.strip()):
        raise FlueError(
            "model_not_found",
            f'no model is named. Pass {option("model")} with a provider/model, call use_model("provider/model") or set'
            " FLUE_MODEL; flue/echo is a dry run that needs no key",
        )
    provider_name, _, id = name.partition("/")
    settings = config.models.get(name, ModelConfig())
    base_model = settings.base_model or id
    price_factor = 1.0
    model: Model | None = None
    if id and (provider := find_provider(provider_name, config)):
        target = find_target(provider, base_model)
        price_factor = target.price_factor
        model = connect(name, target, config)
    elif id:
        model = _python_model(provider_name, id)
    if model is None:
        from flue.models.providers.names import name_for

        return resolve_model(name_for(name, config), config)
    entry = catalog.find(provider_name, base_model) or catalog.Entry(id)
    model.context_window = settings.context_window or model.context_window or entry.window
    rates = rates_for(name, [rate.times(price_factor) for rate in entry.rates], settings)
    return _Metered(model, rates, settings) if rates or settings.max_tokens else model


def find_target(provider: Provider, model: str) -> Target:
    if provider.name not in CLOUDS:
        return Target(provider.protocol, endpoint_of(provider))
    target: Target = import_module(f"flue.models.providers.clouds.{provider.name}").target(provider, model)
    return target


def priced(model: Model) -> Model:
    """Return the model, or raise `FlueError` if its price is unknown."""
    if not model.priced:
        raise FlueError(
            "model_not_found",
            f"a cost limit needs a price, and none is known for {model.name}. Set input_price and output_price"
            f' under [models."{model.name}"] in flue.config.toml, or drop the limit',
        )
    return model


def connect(name: str, target: Target, config: Config) -> Model:
    from flue.models.protocols.factory import wire_model  # the dry run needs no HTTP

    model = wire_model(target.protocol, name, target.endpoint, config)
    if not target.is_guess:
        return model
    from flue.models.providers.clouds.azure import UnknownDeployment

    chat = wire_model("openai-chat", name, target.endpoint, config)
    return UnknownDeployment(model, chat, target.endpoint.base_url)


def _python_model(name: str, id: str) -> Model | None:
    """A model that is code and not a server: the dry run, or a plug-in's."""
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
            needs_cost = tokens.cost is None or self._settings.input_price is not None
            if self._rates and needs_cost and (tokens.input or tokens.output):
                draft.tokens = replace(tokens, cost=cost_of(tokens, self._rates))
