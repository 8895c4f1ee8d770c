import asyncio
import subprocess
import sys
import tomllib

import pytest

from flue.errors import FlueError
from flue.interfaces.draft import Draft
from flue.models.providers import resolve_model
from flue.models.providers.vendors import BUILT_IN, endpoint_of
from flue.project.config import load_project
from tests.models.helpers import request
from tests.support import wire
from tests.support.command import REPOSITORY

BEARER = {"authorization": "Bearer k"}
PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1/models/m:streamGenerateContent?alt=sse",
}


@pytest.fixture
def resolve(in_project, monkeypatch):
    def resolve(name, config="", **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        in_project.write("flue.config.toml", config)
        return resolve_model(name, load_project(in_project.root).config)

    return resolve


@pytest.fixture
def ask(resolve, model):
    """Asks the scripted server, and gives the path and the headers that may hold a key."""

    def ask(*arguments, **variables):
        model.script(lambda body: wire.reply(wire.protocol_of(body), ["done"]))
        asyncio.run(resolve(*arguments, **variables).answer(request(), draft := Draft()))
        assert draft.parts()[0].text == "done"
        return model.paths[-1], {
            name: value for name, value in model.headers[-1].items() if "key" in name or "auth" in name
        }

    return ask


@pytest.mark.parametrize(
    ("name", "url_variable", "key_variable", "path", "headers"),
    [
        ("anthropic/m", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", {"x-api-key": "k"}),
        ("anthropic/m", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "/v1/messages", BEARER),
        ("openai/m", "OPENAI_BASE_URL", "OPENAI_API_KEY", "/responses", BEARER),
        *(
            ("google/m", "GOOGLE_GEMINI_BASE_URL", key, "/v1beta/models/m:streamGenerateContent?alt=sse", header)
            for key in ("GOOGLE_API_KEY", "GEMINI_API_KEY")
            for header in [{"x-goog-api-key": "k"}]
        ),
        ("azure/m", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/responses", {"api-key": "k"}),
        (
            "azure/phi-4",
            "AZURE_OPENAI_ENDPOINT",
            "AZURE_OPENAI_API_KEY",
            "/openai/v1/chat/completions",
            {"api-key": "k"},
        ),
        ("xai/m", "XAI_BASE_URL", "XAI_API_KEY", "/responses", BEARER),
        ("azure/gpt-6-sol", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/responses", {"api-key": "k"}),
        *(
            (f"{name}/a/b", f"{name.upper()}_BASE_URL", f"{name.upper()}_API_KEY", path, BEARER)
            for names, path in (
                ("openrouter groq deepseek mistral together", "/chat/completions"),
                ("ollama vllm llamacpp", "/v1/chat/completions"),
            )
            for name in names.split()
        ),
    ],
)
def test_each_provider_is_reached_with_its_own_variables(ask, model, name, url_variable, key_variable, path, headers):
    assert ask(name, **{url_variable: model.url.replace("v1", " "), key_variable: "k"}) == (path, headers)


@pytest.fixture
def default_url(in_project, monkeypatch):
    """A provider's base URL when only its key is set. Nothing is sent there."""

    def default_url(name):
        monkeypatch.setenv(BUILT_IN[name].key_variables[0], "k")
        return endpoint_of(BUILT_IN[name]).base_url

    return default_url


def test_the_default_urls_are_those_of_the_vendors_sdks(default_url):
    import anthropic
    import openai

    assert f"{default_url('openai')}/" == str(openai.OpenAI(api_key="k").base_url)
    assert default_url("anthropic") == str(anthropic.Anthropic(api_key="k").base_url.join("v1"))


def test_the_other_default_urls_are_those_of_the_vendors_documentation(default_url):
    documented = {
        "openrouter": "https://openrouter.ai/api/v1",
        "groq": "https://api.groq.com/openai/v1",
        "deepseek": "https://api.deepseek.com",
        "mistral": "https://api.mistral.ai/v1",
        "xai": "https://api.x.ai/v1",
        "together": "https://api.together.ai/v1",
        "ollama": "http://localhost:11434/v1",
        "vllm": "http://localhost:8000/v1",
        "llamacpp": "http://localhost:8080/v1",
    }
    assert {name: default_url(name) for name in documented} == documented


def test_a_login_in_the_base_url_is_sent_unless_a_key_takes_its_place(ask, model):
    url = model.url.replace("//", "//me:p%40ss@")
    assert ask("ollama/m", OLLAMA_BASE_URL=url) == (PATHS["openai-chat"], {"authorization": "Basic bWU6cEBzcw=="})
    assert ask("ollama/m", OLLAMA_API_KEY="k") == (PATHS["openai-chat"], BEARER)


@pytest.mark.parametrize(
    ("host", "url"), [("box", "http://box:11434/v1"), ("box:1", "http://box:1/v1"), ("https://box/", "https://box/v1")]
)
def test_ollama_host_is_read_as_ollama_reads_it(in_project, monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert endpoint_of(BUILT_IN["ollama"]).base_url == url


@pytest.mark.parametrize("protocol", wire.PROTOCOLS)
def test_a_custom_provider_never_gets_a_vendors_key(ask, model, protocol):
    keys = {variable: "vendor-key" for provider in BUILT_IN.values() for variable in provider.key_variables}
    config = f'[providers.own]\nprotocol = "{protocol}"\nbase_url = "{model.url}"'
    assert ask("own/m", config, **keys) == (PATHS[protocol], {})


def test_a_custom_provider_sends_its_own_key_and_headers(ask, model):
    config = f'[providers.own]\nbase_url = "{model.url}"\napi_key_env = "OWN"\nheaders = {{ User-Agent = "mine" }}'
    assert ask("own/m", config, OWN="k") == (PATHS["openai-chat"], BEARER)
    assert model.headers[-1]["user-agent"] == "mine"


def test_the_config_changes_a_built_in_provider(ask, model):
    config = f'[providers.openai]\nprotocol = "openai-chat"\nbase_url = "{model.url}"\napi_key_env = "GATEWAY"'
    variables = {"GATEWAY": "k", "OPENAI_API_KEY": "vendor-key", "OPENAI_BASE_URL": f"{model.url}/elsewhere"}
    assert ask("openai/m", config, **variables) == (PATHS["openai-chat"], BEARER)


def test_the_config_gives_a_model_its_token_limit(ask, model):
    ask("openai-compatible/m", '[models."openai-compatible/m"]\nmax_tokens = 77')
    assert model.requests[-1]["max_tokens"] == 77


OWN = '[providers.own]\nbase_url = "http://127.0.0.1:9"\n'


@pytest.mark.parametrize(
    ("name", "config", "type", "words"),
    [
        ("anthropic/m", "", "credentials_missing", "ANTHROPIC_API_KEY"),
        ("azure/m", '[providers.azure]\napi_key_env = ""', "credentials_missing", "AZURE_OPENAI_ENDPOINT"),
        ("own/m", OWN + 'api_key_env = "OWN_KEY"', "credentials_missing", "OWN_KEY"),
        ("own/m", OWN + 'api_key_env = "sk-123"', "config_invalid", "not the key itself"),
        ("own/m", OWN + 'headers = { a = "1\\n2" }', "config_invalid", "the header 'a'"),
        ("own/m", "[providers.own]", "config_invalid", "base_url of [providers.own] is missing"),
        ("own/m", '[providers.own]\nbase_url = "localhost:80"', "config_invalid", "is not a URL"),
        ("own/m", '[providers.own]\nbase_url = "http://127.0.0.1:9/v1#x"', "config_invalid", "is not a URL"),
        ("own/m", OWN + '[models."own/m"]\ninput_price = 1', "config_invalid", "both input_price and output_price"),
        ("antropic/m", "", "model_not_found", "Did you mean anthropic/m?"),
        ("claude-sonnet-4-6", "", "model_not_found", "Did you mean anthropic/claude-sonnet-4-6?"),
        ("openai/", "", "model_not_found", "names no model"),
        ("flue/eco", "", "model_not_found", "Did you mean flue/echo?"),
        ("Claude Sonnet 4.6", "", "model_not_found", "anthropic/claude-sonnet-4-6, openrouter/"),
    ],
)
def test_a_mistake_is_named_with_its_cure(resolve, name, config, type, words):
    with pytest.raises(FlueError) as raised:
        resolve(name, config)
    assert raised.value.type == type and words in raised.value.message


def test_a_display_name_stands_for_the_one_model_that_is_set_up(resolve, model):
    found = resolve("claude sonnet 4.6", ANTHROPIC_API_KEY="k", ANTHROPIC_BASE_URL=model.url)
    assert (found.name, found.context_window, found.priced) == ("anthropic/claude-sonnet-4-6", 1_000_000, True)


def install(project, name, entry_points):
    """Lays a package's metadata out as an installer would."""
    project.write(f"site/{name}-0.dist-info/METADATA", f"Name: {name}\nVersion: 0\n")
    lines = [f"{provider} = {target}" for provider, target in entry_points.items()]
    project.write(f"site/{name}-0.dist-info/entry_points.txt", "\n".join(["[flue.providers]", *lines]))
    project.env["PYTHONPATH"] = f"{project.root / 'site'}:{REPOSITORY / 'examples/provider-plugin'}"


def test_the_example_plug_in_answers_and_takes_prices_from_the_config(project):
    package = tomllib.loads((REPOSITORY / "examples/provider-plugin/pyproject.toml").read_text())["project"]
    install(project, "flue_shout", package["entry-points"]["flue.providers"])
    project.write("flue.config.toml", '[models."shout/loud"]\ninput_price = 1e6\noutput_price = 2e6')
    envelope = project.run("--model", "shout/loud", "--max-cost", "9").envelope
    assert (envelope["message"], envelope["usage"]["cost"]) == ("HI!!!", 3)
    assert "use one of plain, loud" in project.run("--model", "shout/soft").error("model_not_found")


@pytest.mark.parametrize(("target", "words"), [("gone:make", "No module named 'gone'"), ("builtins:str", "gave a str")])
def test_a_broken_plug_in_is_named(project, target, words):
    install(project, "broken", {"broken": target})
    message = project.run("--model", "broken/m").error("model_not_found", "error")
    assert words in message and target in message


def test_a_plug_in_that_raises_fails_its_ping(project):
    install(project, "broken", {"broken": "raising:Raising"})
    project.write(
        "site/raising.py",
        """
        import flue

        class Raising(flue.Model):
            def __init__(self, id): ...
            async def answer(self, request, draft): raise OSError("unplugged")
    """,
    )
    run = project.flue("models", "--ping", "--model", "broken/m")
    assert run.status == 1 and "raising.py:5: OSError: unplugged" in run.stdout


def test_only_the_protocol_in_use_is_imported(project, model):
    code = """if True:
        import os, sys
        from flue.models.providers import Config, resolve_model
        resolve_model(os.environ["FLUE_MODEL"], Config())
        print(*sys.modules)"""
    env = project.env | wire.environment("anthropic", model.url)
    loaded = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout.split()
    protocols = {name.rpartition(".")[2] for name in loaded if name.startswith("flue.models.protocols.")}
    assert "anthropic" in protocols
    assert not protocols & {"chat", "responses", "gemini", "ollama", "adaptations"}
    assert "importlib_metadata" not in loaded
