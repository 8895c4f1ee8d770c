import asyncio
import datetime
import json
import re

import pytest
from msgspec import convert

from flue._util.text import to_json
from flue.models.providers import find_target
from flue.models.providers.clouds import bedrock
from flue.models.providers.vendors import BUILT_IN
from flue.project.config import Config
from tests.models.clouds import support
from tests.models.clouds.support import CLAUDE_FIELDS, ask, prepared, send
from tests.support.model import Reply, ScriptedServer

CLAUDE = "anthropic.claude-opus-5-6"
KEYS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "static-secret-0123456789"}
SIGNATURE = ("authorization", "x-amz-date", "x-amz-content-sha256")


@pytest.fixture(autouse=True)
def loopback(setenv, cloud):
    setenv(
        AWS_REGION="eu-west-1",
        ANTHROPIC_BEDROCK_MANTLE_BASE_URL=f"{cloud.root}/anthropic",
        AWS_BEDROCK_BASE_URL=f"{cloud.root}/openai/v1",
    )


def test_a_request_with_a_key_matches_anthropics_client(setenv, cloud):
    from anthropic import AnthropicBedrockMantle

    setenv(AWS_BEARER_TOKEN_BEDROCK="bedrock-key")
    ask(prepared(f"bedrock/{CLAUDE}"))
    ours = cloud.last_request()
    send(AnthropicBedrockMantle().messages.create, model=CLAUDE, **CLAUDE_FIELDS)
    assert ours == cloud.last_request()


def test_a_signed_request_matches_anthropics_client(setenv, cloud):
    from anthropic import AnthropicBedrockMantle

    setenv(**KEYS, AWS_SESSION_TOKEN="session-token")
    ask(prepared(f"bedrock/{CLAUDE}"))
    ours = cloud.last_request(*SIGNATURE)
    send(AnthropicBedrockMantle().messages.create, model=CLAUDE, **CLAUDE_FIELDS)
    assert ours == cloud.last_request(*SIGNATURE)
    assert len({headers["authorization"].partition(",")[0] for headers in cloud.headers}) == 1


def test_a_signed_request_matches_openais_client(setenv, cloud):
    from openai import OpenAI
    from openai.providers import bedrock

    setenv(**KEYS)
    ask(prepared("bedrock/openai.gpt-5.5"))
    ours = cloud.last_request(*SIGNATURE)
    send(OpenAI(provider=bedrock()).responses.create, **cloud.requests[0])
    assert ours == cloud.last_request(*SIGNATURE)
    assert len({headers["authorization"].partition(",")[0] for headers in cloud.headers}) == 1


def test_the_signature_covers_what_the_server_receives(setenv, cloud):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    setenv(**KEYS)
    ask(prepared(f"bedrock/{CLAUDE}"))
    [headers] = cloud.headers
    names, signature = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", headers["authorization"]).groups()
    signed = {name: headers[name] for name in names.split(";")}
    received = AWSRequest("POST", cloud.root + cloud.paths[0], signed, to_json(cloud.requests[0]))
    received.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*KEYS.values()), "bedrock-mantle", "eu-west-1")
    assert signature == signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received)


def test_the_default_urls_match_the_vendors_clients(setenv, monkeypatch):
    from anthropic import AnthropicBedrockMantle
    from openai import OpenAI
    from openai.providers import bedrock

    monkeypatch.delenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
    monkeypatch.delenv("AWS_BEDROCK_BASE_URL")
    setenv(AWS_BEARER_TOKEN_BEDROCK="bedrock-key")
    theirs = {
        CLAUDE: AnthropicBedrockMantle().base_url.join("v1/"),
        "openai.gpt-5.5": OpenAI(provider=bedrock()).base_url,
        "us.openai.gpt-6-sol": OpenAI(provider=bedrock(endpoint="runtime")).base_url,
    }
    for model, url in theirs.items():
        assert find_target(BUILT_IN["bedrock"], model).endpoint.base_url + "/" == str(url)


def test_an_inference_profile_is_signed_for_the_runtime(setenv, cloud):
    setenv(**KEYS)
    ask(prepared(f"bedrock/global.{CLAUDE}"))
    assert "/eu-west-1/bedrock/aws4_request" in cloud.headers[0]["authorization"]


@pytest.mark.parametrize(
    ("id", "path"),
    [
        (CLAUDE, "/anthropic/v1/messages"),
        ("openai.gpt-5.5", "/openai/v1/responses"),
        ("openai.gpt-oss-120b", "/v1/responses"),
        ("qwen.qwen3-32b", "/v1/chat/completions"),
    ],
)
def test_one_base_url_serves_every_family(setenv, cloud, id, path):
    setenv(AWS_BEARER_TOKEN_BEDROCK="bedrock-key")
    ask(prepared(f"bedrock/{id}", convert({"providers": {"bedrock": {"base_url": cloud.root}}}, Config)))
    assert cloud.paths == [path]


def test_a_profile_gives_the_region(setenv, in_project, monkeypatch):
    profile = "[profile work]\nregion = ap-south-1\naws_access_key_id = AKID\naws_secret_access_key = secret"
    setenv(AWS_PROFILE="work", AWS_CONFIG_FILE=in_project.write("aws-config", profile))
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.delenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
    endpoint = find_target(BUILT_IN["bedrock"], CLAUDE).endpoint
    asyncio.run(endpoint.prepare())
    assert endpoint.base_url == "https://bedrock-mantle.ap-south-1.api.aws/anthropic/v1"


def test_temporary_credentials_are_renewed(setenv, cloud, monkeypatch):
    def credentials(_):
        expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
        token = f"token-{len(service.requests)}"
        fields = {"AccessKeyId": "ASIA", "SecretAccessKey": "s", "Token": token, "Expiration": expires.isoformat()}
        return Reply(body=json.dumps(fields).encode())

    monkeypatch.setattr(bedrock, "_CHECK_SECONDS", 0)
    with ScriptedServer(credentials) as service:
        setenv(AWS_CONTAINER_CREDENTIALS_FULL_URI=service.url)
        model = prepared(f"bedrock/{CLAUDE}")
        ask(model)
        ask(model)
    assert len({headers["x-amz-security-token"] for headers in cloud.headers}) == 2


@pytest.mark.parametrize(
    "variables",
    [{}, {"AWS_PROFILE": "missing"}, KEYS | {"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"}],
    ids=["none", "an unknown profile", "expired"],
)
def test_bad_credentials_fail_before_anything_is_stored(project, cloud, variables):
    run = project.run("--model", f"bedrock/{CLAUDE}", env=variables | {"AWS_EC2_METADATA_DISABLED": "true"})
    assert "aws sso login" in run.error("credentials_missing", "error")
    assert "Traceback" not in run.stderr
    support.assert_nothing_stored(project)


def test_a_missing_extra_is_named(project):
    support.hide_library(project, "botocore")
    assert 'pip install ".[bedrock]"' in project.run("--model", f"bedrock/{CLAUDE}").error("credentials_missing")


def test_a_key_needs_no_extra(project):
    support.hide_library(project, "botocore")
    envelope = project.run("--model", f"bedrock/{CLAUDE}", env={"AWS_BEARER_TOKEN_BEDROCK": "key"}).envelope
    assert envelope["usage"]["cost"] == pytest.approx((100 * 4.4 + 10 * 22) / 1e6)


def test_a_region_cannot_name_another_host(project):
    run = project.run("--model", f"bedrock/{CLAUDE}", env={"AWS_REGION": "example.test/"})
    assert "the AWS region" in run.error("config_invalid")


def test_the_session_token_stays_hidden(project, cloud):
    token = "session-0123456789"
    profile = f"[default]\naws_access_key_id = AKID\naws_secret_access_key = secret\naws_session_token = {token}"
    project.write("../home/.aws/credentials", profile)
    support.assert_secret_stays_hidden(project, cloud, f"bedrock/{CLAUDE}", token)


def test_ping_finds_a_bad_key(project, cloud):
    cloud.script(Reply(status=401, body={"message": "no such key"}))
    variables = {"FLUE_MODEL": None, "OPENAI_COMPATIBLE_BASE_URL": None, "AWS_BEARER_TOKEN_BEDROCK": "bad"}
    [ping] = project.flue("models", "--ping", "--json", env=variables).json
    assert "AWS_BEARER_TOKEN_BEDROCK" in ping["error"]["message"]
