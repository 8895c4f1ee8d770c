"""Which models there are, and whether the providers that are set up answer."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, from_json
from flue.errors import FlueError, option
from flue.interfaces.model import Request
from flue.messages import Text, UserMessage
from flue.models import catalog, http
from flue.models.catalog.prices import rate_now, rates_for
from flue.models.failures import ProviderError
from flue.models.protocols.wire import check_status
from flue.models.providers import find_target, resolve_model
from flue.models.providers.checks import ModelCheck, Report, ask, failed_report, too_slow
from flue.models.providers.names import name_for
from flue.models.providers.vendors import BUILT_IN, CLOUDS, Provider, find_provider, first_set, is_configured
from flue.project.config import Config, ModelConfig

_LIST_SECONDS = 5
_ANSWER_SECONDS = 60
_LIST_BYTES = 16 * 2**20
_PING = Request("", (), (UserMessage((Text("Reply with OK."),)),), max_tokens=16)
_CHEAP_MODELS = {
    "anthropic": "claude-haiku-4-5",
    "openai": "gpt-6-luna",
    "google": "gemini-3.8-flash",
    "bedrock": "anthropic.claude-haiku-4-5",
    "vertex": "gemini-3.8-flash",
    "openrouter": "anthropic/claude-haiku-4.5",
    "groq": "openai/gpt-oss-120b",
    "deepseek": "deepseek-flash",
    "mistral": "mistral-small-latest",
    "xai": "grok-4.3",
    "together": "openai/gpt-oss-120b",
}


class ModelRow(Struct, frozen=True, rename="camel"):
    model_id: str
    display_name: str
    thinking: bool
    image: bool
    provider: str
    configured: bool
    context_window: int | None = None
    input_price: float | None = None
    output_price: float | None = None


class Ping(Struct, frozen=True):
    provider: str
    ok: bool
    seconds: float
    model: str | None
    """The model that was asked. Without one, only the provider's credentials were tried."""
    error: dict[str, str] | None


class Survey:
    """Lists and tries the providers, as this project's config and the environment set them up."""

    def __init__(self, config: Config, model: str | None = None) -> None:
        self._config = config
        self.default = (model or config.default_model).strip()
        if self.default and "/" not in self.default:
            with suppress(FlueError):  # a ping reports it
                self.default = name_for(self.default, config)
        self._providers = [found for name in {**BUILT_IN, **config.providers} if (found := find_provider(name, config))]
        self.configured = [provider for provider in self._providers if self._is_configured(provider)]
        self.problems: list[str] = []

    async def rows(self) -> list[ModelRow]:
        """Every known model. Servers that the catalog does not cover are asked for their own lists."""
        served = await asyncio.gather(*map(self._listed_by_server, self._providers))
        rows = [ModelRow("flue/echo", "flue/echo", False, False, "flue", True, None, 0.0, 0.0)]
        for provider, own in zip(self._providers, served, strict=True):
            entries = {entry.id: entry for entry in (*catalog.listed(provider.name), *own)}
            for name in (*self._config.models, self.default):
                owner, _, id = name.partition("/")
                if owner == provider.name and id:
                    entries.setdefault(id, catalog.Entry(id))
            rows += [self._row(provider, entry) for entry in entries.values()]
        return sorted(rows, key=lambda row: not row.configured)

    async def pings(self, *, only_default: bool = False) -> list[Ping]:
        """The default model is asked for a word; each other provider that is set up, for its list of models."""
        others = [] if only_default else self._other_providers()
        pings = [self._ping_provider(provider) for provider in others]
        if self.default:
            pings.insert(0, self._ping_model(self.default))
        return await asyncio.gather(*pings)

    async def checks(self, *, only_default: bool = False) -> list[Report]:
        """Try the default model in depth, and one model of each other provider that is set up."""
        others = [] if only_default else self._other_providers()
        reports = [self._check_provider(provider) for provider in others]
        if self.default:
            reports.insert(0, self._check_model(self.default))
        return await asyncio.gather(*reports)

    def _other_providers(self) -> list[Provider]:
        return [provider for provider in self.configured if not self._serves_default(provider)]

    def _is_configured(self, provider: Provider) -> bool:
        return is_configured(provider, self._config) or (not provider.needs_key and self._serves_default(provider))

    def _serves_default(self, provider: Provider) -> bool:
        return self.default.startswith(f"{provider.name}/")

    async def _ping_provider(self, provider: Provider) -> Ping:
        # The clouds have no list of models that takes the same credentials everywhere.
        if provider.name in CLOUDS and (name := self._known_model(provider)):
            return await self._ping_model(name)
        return await _timed(provider.name, None, _check_credentials(provider))

    async def _ping_model(self, name: str) -> Ping:
        async def ask_for_a_word() -> None:
            await ask(resolve_model(name, self._config), _PING, _ANSWER_SECONDS)

        return await _timed(name.partition("/")[0], name, ask_for_a_word())

    async def _check_provider(self, provider: Provider) -> Report:
        try:
            name = self._known_model(provider) or await _first_served_model(provider)
        except FlueError as error:
            return failed_report(provider.name, None, error)
        return await self._check_model(name)

    def _known_model(self, provider: Provider) -> str | None:
        """The first of the provider's models that the config names, else a cheap one."""
        prefix = f"{provider.name}/"
        names = [name for name in self._config.models if name.startswith(prefix)]
        if provider.name in _CHEAP_MODELS:
            names.append(prefix + _CHEAP_MODELS[provider.name])
        return next(iter(names), None)

    async def _check_model(self, name: str) -> Report:
        provider, _, id = name.partition("/")
        try:
            model = resolve_model(name, self._config)
        except FlueError as error:
            return failed_report(provider, name, error)
        return await ModelCheck(model, self._catalog_entry(provider, id)).run()

    def _catalog_entry(self, provider: str, id: str) -> catalog.Entry | None:
        settings = self._config.models.get(f"{provider}/{id}", ModelConfig())
        return catalog.find(provider, settings.base_model or id)

    async def _listed_by_server(self, provider: Provider) -> Sequence[catalog.Entry]:
        if provider.name in catalog.PROVIDERS or provider not in self.configured:
            return ()
        try:
            return _parse_listing(await _get(provider, "/models"))
        except FlueError as error:
            self.problems.append(mask(f"{provider.name} did not list its models: {error.message}"))
            return ()

    def _row(self, provider: Provider, entry: catalog.Entry) -> ModelRow:
        name = f"{provider.name}/{entry.id}"
        known = entry if entry.rates else self._catalog_entry(provider.name, entry.id) or entry
        settings = self._config.models.get(name, ModelConfig())
        rate = rate_now(rates) if (rates := rates_for(name, known.rates, settings)) else None
        return ModelRow(
            model_id=name,
            display_name=entry.name or name,
            thinking=known.thinking,
            image=known.image,
            provider=provider.name,
            configured=provider in self.configured,
            context_window=settings.context_window or known.window,
            input_price=rate.input if rate else None,
            output_price=rate.output if rate else None,
        )


async def _timed(provider: str, model: str | None, attempt: Awaitable[object]) -> Ping:
    started = time.monotonic()
    problem = None
    try:
        await attempt
    except FlueError as error:
        problem = {"message": mask(fix_surrogates(error.message)), "type": error.type}
    return Ping(provider, problem is None, round(time.monotonic() - started, 3), model, problem)


async def _check_credentials(provider: Provider) -> None:
    if provider.name in CLOUDS and not (provider.base_url or first_set(provider.url_variables)[1]):
        raise _no_model_known(provider)
    path = "/key" if provider.name == "openrouter" else "/models"  # OpenRouter's list is open to anyone
    await _get(provider, path)


async def _first_served_model(provider: Provider) -> str:
    # Azure lists the models that could be deployed, not the deployments.
    served = [] if provider.name in CLOUDS else _parse_listing(await _get(provider, "/models"))
    for entry in served:
        if "embed" not in entry.id:
            return f"{provider.name}/{entry.id}"
    raise _no_model_known(provider)


def _no_model_known(provider: Provider) -> FlueError:
    return FlueError("model_not_found", f"no model of {provider.name} is known; name one with {option('model')}")


async def _get(provider: Provider, path: str) -> Any:
    endpoint = find_target(provider, "").endpoint
    request = await endpoint.build_request(path, {})
    url = request.url
    try:
        async with http.request("GET", url, request.headers, seconds=_LIST_SECONDS) as response:
            await check_status(response, endpoint)
            return from_json(await response.read_all(_LIST_BYTES))
    except TimeoutError:
        raise too_slow(_LIST_SECONDS) from None
    except ValueError:
        raise ProviderError(f"{url} gave no JSON; check the base URL") from None


def _parse_listing(listing: Any) -> list[catalog.Entry]:
    items = listing.get("data") or listing.get("models") if isinstance(listing, dict) else listing
    entries = []
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(id := item.get("id") or item.get("name"), str):
            meta = item["meta"] if isinstance(item.get("meta"), dict) else {}
            window = meta.get("n_ctx") or item.get("max_model_len")  # llama.cpp's, vLLM's
            entries.append(catalog.Entry(id.removeprefix("models/"), window=window if type(window) is int else None))
    return entries
