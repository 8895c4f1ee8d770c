"""Which models there are, and whether the providers that are set up answer."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from flue._util.redaction import mask
from flue._util.text import fix_surrogates, from_json
from flue.errors import FlueError, user_code_error
from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import Text, UserMessage
from flue.models import catalog, http
from flue.models.catalog.prices import rate_now, rates_for
from flue.models.failures import ProviderError
from flue.models.protocols.wire import check_status
from flue.models.providers import resolve_model
from flue.models.providers.names import name_for
from flue.models.providers.vendors import BUILT_IN, Provider, endpoint_of, find_provider, is_configured
from flue.project.config import Config, ModelConfig

_LIST_SECONDS = 5
_ANSWER_SECONDS = 60
_LIST_BYTES = 16 * 2**20
_PING = Request("", (), (UserMessage((Text("Reply with OK."),)),), max_tokens=16)


class Row(Struct, frozen=True, rename="camel"):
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
    """The model that was asked. Without one, only the provider's list of models was fetched."""
    error: dict[str, str] | None


class Survey:
    """The providers as this project and environment have them."""

    def __init__(self, config: Config, model: str | None = None) -> None:
        self._config = config
        self.default = (model or config.default_model).strip()
        if self.default and "/" not in self.default:
            with suppress(FlueError):  # a ping reports it
                self.default = name_for(self.default, config)
        self._providers = [found for name in {**BUILT_IN, **config.providers} if (found := find_provider(name, config))]
        self.configured = [provider for provider in self._providers if self._is_configured(provider)]
        self.problems: list[str] = []

    async def rows(self) -> list[Row]:
        """Every known model. Servers that the catalog does not cover are asked for their own lists."""
        served = await asyncio.gather(*map(self._served, self._providers))
        rows = [Row("flue/echo", "flue/echo", False, False, "flue", True, None, 0.0, 0.0)]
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
        others = [] if only_default else [item for item in self.configured if not self._serves_default(item)]
        pings = [_timed(provider.name, None, _check_key(provider)) for provider in others]
        if self.default:
            pings.insert(0, _timed(self.default.partition("/")[0], self.default, self._ask_default()))
        return await asyncio.gather(*pings)

    def _is_configured(self, provider: Provider) -> bool:
        return is_configured(provider, self._config) or (not provider.needs_key and self._serves_default(provider))

    def _serves_default(self, provider: Provider) -> bool:
        return self.default.startswith(f"{provider.name}/")

    async def _ask_default(self) -> None:
        model = resolve_model(self.default, self._config)
        try:
            await asyncio.wait_for(model.answer(_PING, Draft()), _ANSWER_SECONDS)
        except TimeoutError:
            raise _too_slow(_ANSWER_SECONDS) from None
        except FlueError:
            raise
        except Exception as error:  # from a plug-in
            raise user_code_error("provider_error", f"the model {model.name} failed", error) from error

    async def _served(self, provider: Provider) -> Sequence[catalog.Entry]:
        if provider.name in catalog.PROVIDERS or provider not in self.configured:
            return ()
        try:
            return _entries(await _get(provider, "/models"))
        except FlueError as error:
            self.problems.append(mask(f"{provider.name} did not list its models: {error.message}"))
            return ()

    def _row(self, provider: Provider, entry: catalog.Entry) -> Row:
        name = f"{provider.name}/{entry.id}"
        known = entry if entry.rates else catalog.find(provider.name, entry.id) or entry
        settings = self._config.models.get(name, ModelConfig())
        rate = rate_now(rates) if (rates := rates_for(name, known.rates, settings)) else None
        return Row(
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
    started, problem = time.monotonic(), None
    try:
        await attempt
    except FlueError as error:
        problem = {"message": mask(fix_surrogates(error.message)), "type": error.type}
    return Ping(provider, problem is None, round(time.monotonic() - started, 3), model, problem)


def _too_slow(seconds: int) -> ProviderError:
    return ProviderError(f"no answer came within {seconds} s; check the server and its base URL")


async def _check_key(provider: Provider) -> None:
    await _get(provider, "/key" if provider.name == "openrouter" else "/models")  # its list is open to anyone


async def _get(provider: Provider, path: str) -> Any:
    endpoint = endpoint_of(provider)
    url = endpoint.base_url + path
    try:
        async with http.request("GET", url, endpoint.headers, seconds=_LIST_SECONDS) as response:
            await check_status(response, endpoint)
            return from_json(await response.read_all(_LIST_BYTES))
    except TimeoutError:
        raise _too_slow(_LIST_SECONDS) from None
    except ValueError:
        raise ProviderError(f"{url} gave no JSON; check the base URL") from None


def _entries(listing: Any) -> list[catalog.Entry]:
    items = listing.get("data") or listing.get("models") if isinstance(listing, dict) else listing
    entries = []
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(id := item.get("id") or item.get("name"), str):
            meta = item["meta"] if isinstance(item.get("meta"), dict) else {}
            window = meta.get("n_ctx") or item.get("max_model_len")  # llama.cpp's, vLLM's
            entries.append(catalog.Entry(id.removeprefix("models/"), window=window if type(window) is int else None))
    return entries
