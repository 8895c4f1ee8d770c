import asyncio
import json
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from flue.models.failures import ProviderError
from flue.models.providers import find_target, resolve_model
from flue.models.providers.vendors import BUILT_IN, endpoint_of
from flue.project.config import Config
from tests.models.clouds import support
from tests.models.clouds.support import CLAUDE_FIELDS, ask, prepared, send
from tests.support.model import Reply, ScriptedServer

CLAUDE = "claude-haiku-4-5@20251001"
GEMINI = "gemini-3.8-flash"
TOKEN = "ya29.static-0123456789"
PRIVATE_KEY = rsa.generate_private_key(65537, 2048).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)


def grant(token=TOKEN, seconds=3600):
    return Reply(body={"access_token": token, "expires_in": seconds})


class TokenService(ScriptedServer):
    """Its requests are forms, which the scripted server cannot read as JSON."""

    def __init__(self):
        super().__init__(grant())

        class Handler(self.RequestHandlerClass):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                del self.headers["content-length"]
                super().do_POST()

        self.RequestHandlerClass = Handler


@pytest.fixture(autouse=True)
def tokens(setenv, cloud, in_project):
    with TokenService() as service:
        account = {
            "type": "service_account",
            "project_id": "own-project",
            "quota_project_id": "billed-project",
            "client_email": "agent@own-project.iam.gserviceaccount.com",
            "private_key": PRIVATE_KEY.decode(),
            "token_uri": service.url,
        }
        setenv(
            GOOGLE_APPLICATION_CREDENTIALS=in_project.write("../account.json", json.dumps(account)),
            GOOGLE_CLOUD_LOCATION="us-east5",
            GOOGLE_VERTEX_BASE_URL=cloud.root,
            ANTHROPIC_VERTEX_BASE_URL=cloud.url,
        )
        yield service


def test_a_request_matches_anthropics_client(cloud):
    from anthropic import AnthropicVertex

    ask(prepared(f"vertex/{CLAUDE}"))
    ours = cloud.last_request()
    send(AnthropicVertex(region="us-east5", project_id="own-project").messages.create, model=CLAUDE, **CLAUDE_FIELDS)
    assert ours == cloud.last_request()


def test_a_request_matches_googles_client(cloud):
    from google import genai

    ask(prepared(f"vertex/{GEMINI}"))
    ours = cloud.last_request()
    client = genai.Client(vertexai=True, project="own-project", location="us-east5")
    send(client.models.generate_content_stream, model=GEMINI, contents="hi", config={"max_output_tokens": 100})
    assert ours == cloud.last_request()


@pytest.mark.parametrize("region", ["global", "eu", "us-east5"])
def test_the_default_urls_match_anthropics_client(setenv, monkeypatch, region):
    from anthropic import AnthropicVertex

    monkeypatch.delenv("ANTHROPIC_VERTEX_BASE_URL")
    setenv(CLOUD_ML_REGION=region)
    ours = find_target(BUILT_IN["vertex"], CLAUDE).endpoint.base_url
    assert ours.partition("projects/")[0] == str(AnthropicVertex().base_url)


def test_the_gemini_apis_default_url_matches_googles_client(setenv):
    from google import genai

    setenv(GOOGLE_API_KEY="k")
    google = genai.Client(api_key="k", http_options={"api_version": "v1beta"})._api_client._http_options
    assert endpoint_of(BUILT_IN["google"]).base_url == google.base_url + google.api_version


def test_a_temperature_asks_for_the_version_that_takes_it(cloud):
    ask(prepared(f"vertex/{CLAUDE}"), temperature=0.5)
    assert (cloud.requests[0]["temperature"], cloud.requests[0]["anthropic_version"]) == (0.5, "vertex-2023-10-16")


def test_an_open_model_goes_to_chat_completions(cloud):
    ask(prepared("vertex/openai/gpt-oss-120b-maas"))
    assert cloud.paths == ["/v1/projects/own-project/locations/us-east5/endpoints/openapi/chat/completions"]


@pytest.mark.parametrize(("region", "factor"), [("global", 1), ("us-east5", 1.1)])
def test_claude_costs_more_in_a_region(setenv, region, factor):
    setenv(CLOUD_ML_REGION=region)
    assert ask(prepared(f"vertex/{CLAUDE}")).tokens.cost == pytest.approx(factor * (100 * 1 + 10 * 5) / 1e6)


def test_a_token_that_is_about_to_expire_is_renewed(tokens, cloud):
    tokens.script(grant("first", 60), grant("second"), grant("third"))
    model = prepared(f"vertex/{GEMINI}")
    ask(model)
    ask(model)
    assert [headers["authorization"] for headers in cloud.headers] == ["Bearer second"] * 2


def test_a_renewal_that_fails_during_a_run_may_be_retried(tokens):
    tokens.script(grant("first", 60), Reply(status=400, body={"error": "invalid_grant"}))
    model = prepared(f"vertex/{GEMINI}")
    with pytest.raises(ProviderError, match="gcloud auth") as raised:
        ask(model)
    assert raised.value.kind == "transient"


def test_concurrent_runs_share_one_login(tokens):
    async def prepare_many():
        await asyncio.gather(*(resolve_model(f"vertex/{GEMINI}", Config()).prepare() for _ in range(20)))

    asyncio.run(prepare_many())
    assert len(tokens.requests) == 1


def test_a_slow_login_leaves_the_event_loop_free(tokens):
    released = []

    def slow_grant(_):
        deadline = time.monotonic() + 20
        while not released and time.monotonic() < deadline:
            time.sleep(0.01)
        return grant() if released else Reply(status=400, body={"error": "the event loop never ran"})

    async def prepare_while_working():
        preparing = asyncio.ensure_future(resolve_model(f"vertex/{GEMINI}", Config()).prepare())
        while not tokens.requests:  # noqa: ASYNC110  (another thread fills it)
            await asyncio.sleep(0.01)
        released.append(True)
        await preparing

    tokens.script(slow_grant)
    asyncio.run(prepare_while_working())


@pytest.mark.parametrize("variables", [{}, {"GOOGLE_APPLICATION_CREDENTIALS": None}], ids=["revoked", "none"])
def test_bad_credentials_fail_before_anything_is_stored(project, tokens, variables):
    tokens.script(Reply(status=400, body={"error": "invalid_grant"}))
    run = project.run("--model", f"vertex/{GEMINI}", env=variables | {"NO_GCE_CHECK": "true"})
    assert "gcloud auth application-default login" in run.error("credentials_missing", "error")
    support.assert_nothing_stored(project)


def test_a_missing_extra_is_named(project):
    support.hide_library(project, "google")
    assert 'pip install ".[vertex]"' in project.run("--model", f"vertex/{GEMINI}").error("credentials_missing")


def test_the_token_stays_hidden(project, cloud):
    support.assert_secret_stays_hidden(project, cloud, f"vertex/{GEMINI}", TOKEN)
