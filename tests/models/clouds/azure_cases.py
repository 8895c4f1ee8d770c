import time
from urllib.parse import unquote

import pytest
from msgspec import convert

from flue.models.failures import ProviderError
from flue.models.providers import find_target
from flue.models.providers.vendors import BUILT_IN
from flue.project.config import Config
from tests.models.clouds import support
from tests.models.clouds.support import CLAUDE_FIELDS, ask, prepared, send
from tests.support import wire
from tests.support.model import Reply, ScriptedServer, refuse

TOKEN = "eyJ.static-0123456789"
CLAUDE = "claude-opus-5-6"


def grant(token=TOKEN, seconds=3600):
    return Reply(body={"access_token": token, "expires_on": int(time.time()) + seconds, "token_type": "Bearer"})


@pytest.fixture(autouse=True)
def tokens(setenv, cloud):
    """A managed identity's token service."""
    with ScriptedServer(grant()) as service:
        setenv(AZURE_OPENAI_ENDPOINT=cloud.root, IDENTITY_ENDPOINT=service.url, IDENTITY_HEADER="static")
        yield service


def token_provider(scope):
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    return get_bearer_token_provider(DefaultAzureCredential(), scope)


@pytest.mark.parametrize("key", [None, "azure-key"])
def test_a_request_matches_openais_client(setenv, cloud, tokens, key):
    from openai import AzureOpenAI

    setenv(AZURE_OPENAI_API_KEY=key or "")
    ask(prepared("azure/gpt-5.5"))
    path, *ours = cloud.last_request()
    login = None if key else token_provider("https://cognitiveservices.azure.com/.default")
    client = AzureOpenAI(
        base_url=f"{cloud.root}/openai/v1", api_version="v1", api_key=key, azure_ad_token_provider=login
    )
    send(client.responses.create, **cloud.requests[0])
    assert (f"{path}?api-version=v1", *ours) == cloud.last_request()  # v1 is the default on this path
    assert len(set(tokens.paths)) == (0 if key else 1)


@pytest.mark.parametrize("key", [None, "azure-key"])
def test_a_request_matches_anthropics_client(setenv, cloud, tokens, key):
    from anthropic import AnthropicFoundry

    setenv(AZURE_OPENAI_API_KEY=key or "")
    ask(prepared(f"azure/{CLAUDE}"))
    ours = cloud.last_request()
    login = None if key else token_provider("https://ai.azure.com/.default")
    client = AnthropicFoundry(base_url=f"{cloud.root}/anthropic", api_key=key, azure_ad_token_provider=login)
    send(client.messages.create, model=CLAUDE, **CLAUDE_FIELDS)
    assert ours == cloud.last_request()
    assert all("https://ai.azure.com" in unquote(path) for path in tokens.paths)


@pytest.mark.parametrize(
    "variables",
    [
        {"ANTHROPIC_FOUNDRY_RESOURCE": "own"},
        {"ANTHROPIC_FOUNDRY_BASE_URL": "https://own.services.ai.azure.com/anthropic/"},
        {"AZURE_OPENAI_ENDPOINT": "https://own.openai.azure.com/openai/v1/"},
        {"AZURE_OPENAI_ENDPOINT": "https://own.services.ai.azure.com/anthropic"},
    ],
)
def test_claude_is_found_from_any_of_the_resources_variables(setenv, variables):
    setenv(**variables)
    assert find_target(BUILT_IN["azure"], CLAUDE).endpoint.base_url == "https://own.services.ai.azure.com/anthropic/v1"


def test_a_token_from_the_environment_needs_no_login(setenv, cloud, tokens):
    setenv(AZURE_OPENAI_AD_TOKEN="given")
    ask(prepared("azure/gpt-5.5"))
    assert (cloud.headers[0]["authorization"], tokens.requests) == ("Bearer given", [])


def test_a_deployment_takes_after_its_base_model(cloud):
    model = prepared("azure/prod", convert({"models": {"azure/prod": {"base_model": CLAUDE}}}, Config))
    assert ask(model).tokens.cost
    assert (cloud.paths, cloud.requests[0]["model"]) == (["/anthropic/v1/messages"], "prod")


def test_a_deployment_that_lacks_responses_moves_to_chat_completions(cloud):
    cloud.script(refuse(400, "Model not supported with Responses API"), wire.reply("openai-chat", ["done"]))
    ask(prepared("azure/prod"))
    ask(prepared("azure/prod"))
    assert [path.rpartition("/")[2] for path in cloud.paths] == ["responses", "completions", "completions"]


def test_a_safety_stop_is_not_tried_again_over_chat_completions(cloud):
    cloud.script(refuse(400, "The prompt was filtered", "content_filter"), wire.reply("openai-chat", ["done"]))
    with pytest.raises(ProviderError) as failure:
        ask(prepared("azure/prod"))
    assert (failure.value.type, len(cloud.paths)) == ("refused", 1)


def test_a_deployment_that_refuses_both_protocols_reports_both(cloud):
    cloud.script(refuse(400, "first reason"), refuse(400, "second reason"))
    with pytest.raises(ProviderError, match=r"first reason.*second reason"):
        ask(prepared("azure/prod"))


def test_a_token_that_is_about_to_expire_is_renewed(cloud, tokens):
    tokens.script(grant("first", 60), grant("second"))
    model = prepared("azure/gpt-5.5")
    ask(model)
    assert cloud.headers[0]["authorization"] == "Bearer second"


def test_bad_credentials_fail_before_anything_is_stored(project, tokens):
    tokens.script(Reply(status=400, body={"error": "invalid_request", "message": "no identity is assigned"}))
    run = project.run("--model", "azure/gpt-5.5")
    assert "az login" in run.error("credentials_missing", "error")
    assert "DefaultAzureCredential failed" not in run.stderr.replace(run.json["error"]["message"], "")
    support.assert_nothing_stored(project)


def test_a_missing_extra_is_named(project):
    support.hide_library(project, "azure")
    assert 'pip install ".[azure]"' in project.run("--model", "azure/gpt-5.5").error("credentials_missing")


def test_the_token_stays_hidden(project, cloud):
    support.assert_secret_stays_hidden(project, cloud, "azure/gpt-5.5", TOKEN)


def test_ping_lists_the_models_with_the_logins_token(project, cloud):
    cloud.script(Reply(body={"data": []}))
    run = project.flue("models", "--ping", env={"FLUE_MODEL": None, "OPENAI_COMPATIBLE_BASE_URL": None})
    assert (run.status, cloud.paths) == (0, ["/openai/v1/models"])
    assert cloud.headers[0]["authorization"] == f"Bearer {TOKEN}"
