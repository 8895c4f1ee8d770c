import asyncio
import calendar
import datetime
import re
from pathlib import Path

import pytest

from flue.interfaces.draft import Draft
from flue.messages import Tokens
from flue.models import catalog
from flue.models.catalog import prices
from flue.models.catalog.prices import Rate, cost_of, rates_for
from flue.models.providers import resolve_model
from flue.project.config import Config, ModelConfig
from tests.models.helpers import request
from tests.support.model import USAGE, say


def test_cache_reads_and_writes_have_their_own_prices():
    tokens = Tokens(input=1_000_000, output=100_000, cached=600_000, cache_written=300_000)
    assert cost_of(tokens, [Rate(3, 15, 0.3, 3.75)]) == pytest.approx(0.3 + 0.18 + 1.125 + 1.5)
    assert cost_of(tokens, [Rate(3, 15)]) == pytest.approx(3 + 1.5)


def test_a_tier_applies_to_all_the_tokens_of_a_call_that_passes_it():
    rates = [Rate(1, 0), Rate(2, 0, above=200_000)]
    assert [cost_of(Tokens(input), rates) for input in (200_000, 200_001)] == [0.2, 0.400002]


@pytest.mark.parametrize(("day", "hour", "price"), [(1, 12, 1), (1, 23, 3), (1, 1, 3), (1, 2, 1), (2, 12, 2)])
def test_a_rate_may_depend_on_the_day_and_the_hour(monkeypatch, day, hour, price):
    monkeypatch.setattr(prices.time, "time", lambda: calendar.timegm((2030, 1, day, hour, 0, 0)))
    rates = [Rate(1, 0), Rate(2, 0, since="2030-01-02"), Rate(3, 0, hours=("22:00", "02:00"))]
    assert cost_of(Tokens(1_000_000), rates) == price


def test_the_config_replaces_or_amends_the_catalogs_rates():
    known = [Rate(3, 15, 0.3), Rate(6, 30, 0.6, above=10)]
    assert rates_for("m", known, ModelConfig(input_price=0, output_price=0)) == [Rate(0, 0)]
    assert rates_for("m", known, ModelConfig(cached_price=1)) == [Rate(3, 15, 1), Rate(6, 30, 1, above=10)]


@pytest.mark.parametrize(
    ("name", "usage", "settings", "cost"),
    [
        ("groq/not-in-the-catalog", USAGE, {}, None),
        ("groq/m", USAGE, {"input_price": 1e4, "output_price": 1e5}, 2),
        ("groq/m", None, {"input_price": 1e4, "output_price": 1e5}, None),
        ("groq/m", USAGE | {"cost": 7}, {}, None),
        ("openrouter/anthropic/claude-sonnet-4.6", USAGE | {"cost": 7}, {}, 7),
        ("openrouter/m", USAGE | {"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 7}}, {}, 8),
        ("openrouter/m", USAGE | {"cost": 7}, {"input_price": 0, "output_price": 0}, 0),
    ],
)
def test_the_cost_is_unknown_unless_both_price_and_usage_are(
    in_project, model, monkeypatch, name, usage, settings, cost
):
    for provider in ("GROQ", "OPENROUTER"):
        monkeypatch.setenv(f"{provider}_BASE_URL", model.url)
        monkeypatch.setenv(f"{provider}_API_KEY", "k")
    model.script(say("done", usage=usage))
    found = resolve_model(name, Config(models={name: ModelConfig(**settings)}))
    asyncio.run(found.answer(request(), draft := Draft()))
    assert draft.tokens.cost == cost


def test_a_dated_id_and_a_resold_model_are_found():
    assert catalog.find("anthropic", "Claude-Haiku-4-5-20251001").id == "claude-haiku-4-5"
    assert catalog.find("azure", "gpt-5.5") == catalog.find("openai", "gpt-5.5") is not None
    assert catalog.find("openai", "name") is catalog.find("../data/openai", "gpt-5.5") is None


@pytest.mark.parametrize(
    ("provider", "id", "price", "window"),
    [
        ("bedrock", "anthropic.claude-haiku-4-5", 1.1, 200_000),
        ("bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0", 1.1, 200_000),
        ("bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0", 1, 200_000),
        ("bedrock", "openai.gpt-oss-120b", 0.15, 128_000),
        ("vertex", "claude-haiku-4-5@20251001", 1, 200_000),
        ("vertex", "gemini-2.5-pro", 1.5, 1_048_576),
        ("azure", "claude-haiku-4-5", 1, 200_000),
    ],
)
def test_a_cloud_model_is_in_the_catalog(provider, id, price, window):
    entry = catalog.find(provider, id)
    assert (entry.rates[0].input, entry.window) == (price, window)


def test_a_moved_alias_has_the_price_of_its_new_model():
    assert catalog.find("mistral", "mistral-large-latest").id == "mistral-large-4"


@pytest.mark.parametrize("provider", catalog.PROVIDERS)
def test_costs_agree_with_the_source_of_the_catalog(provider, monkeypatch):
    source = pytest.importorskip("genai_prices")
    if f"genai-prices {source.__version__}\n" not in Path(catalog.FOLDER, "NOTICE").read_text():
        pytest.skip("the catalog was extracted from another release of genai-prices")
    entries, now = catalog.listed(provider), datetime.datetime.now(datetime.UTC)
    monkeypatch.setattr(prices.time, "time", now.timestamp)  # some prices change with the hour
    if provider == "bedrock":  # the source knows the others only by their versioned ids
        entries = [entry for entry in entries if not re.search("haiku-4-5|gpt-oss", entry.id)]
    assert entries
    for entry in entries[:: len(entries) // 30 + 1]:
        for input in (1000, 500_000):
            usage = source.Usage(input_tokens=input, output_tokens=70, cache_read_tokens=300, cache_write_tokens=200)
            source_id = {"xai": "x-ai", "bedrock": "aws", "vertex": "google"}.get(provider, provider)
            theirs = source.calc_price(usage, entry.id, provider_id=source_id, genai_request_timestamp=now)
            ours = cost_of(Tokens(input, 70, 300, 200), catalog.find(provider, entry.id).rates)
            assert ours == pytest.approx(float(theirs.total_price)), entry.id
