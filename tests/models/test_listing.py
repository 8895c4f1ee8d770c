"""`flue models`."""

import json
import re

import pytest

from tests.support import wire
from tests.support.model import USAGE, Reply, call, refuse, say


@pytest.fixture(autouse=True)
def nothing_set_up(project):
    del project.env["FLUE_MODEL"], project.env["OPENAI_COMPATIBLE_BASE_URL"]


def listed(project, *flags, **options):
    run = project.flue("models", "--json", *flags, **options)
    assert run.status == 0, run
    return {row["modelId"]: row for row in run.json}


def test_with_nothing_set_up_the_whole_catalog_is_listed(project):
    rows = listed(project)
    assert rows["anthropic/claude-sonnet-4-6"] == {
        "modelId": "anthropic/claude-sonnet-4-6",
        "displayName": "Claude Sonnet 4.6",
        "thinking": True,
        "image": True,
        "provider": "anthropic",
        "configured": False,
        "contextWindow": 1_000_000,
        "inputPrice": 3,
        "outputPrice": 15,
    }
    assert [name for name, row in rows.items() if row["configured"]] == ["flue/echo"]


def test_a_key_narrows_the_list_and_a_search_covers_everything(project, model):
    project.env |= wire.environment("anthropic", model.url)
    assert {row["provider"] for row in listed(project).values()} == {"flue", "anthropic"}
    assert "openai/gpt-5.5" in listed(project, "--all")
    header, *lines = project.flue("models", "GPT-5.5").stdout.splitlines()
    assert header.startswith("MODEL") and lines and all("gpt-5.5" in line for line in lines)
    assert not model.requests


def test_local_servers_give_their_own_lists(project, model):
    model.script(Reply(body={"data": [{"id": "qwen3:8b\x1b[2J"}, {"id": "small", "meta": {"n_ctx": 2048}}, 7]}))
    project.env |= {
        "OLLAMA_HOST": model.url.removeprefix("http://").removesuffix("/v1"),
        "LLAMACPP_BASE_URL": model.url,
    }
    rows = listed(project)
    assert rows["llamacpp/small"]["contextWindow"] == 2048 and rows["ollama/small"]["inputPrice"] is None
    assert model.paths == ["/v1/models"] * 2
    assert "ollama/qwen3:8b " in project.flue("models").stdout


def test_a_server_that_fails_is_reported_and_the_rest_is_listed(project, model):
    model.script(Reply(body=b"<html>"))
    run = project.flue("models", env={"VLLM_BASE_URL": model.url})
    assert run.status == 0 and "flue/echo" in run.stdout and "vllm did not list its models" in run.stderr


def test_a_strangers_config_is_not_obeyed_until_it_is_trusted(project, model):
    model.script(Reply(body={"data": []}))
    config = f'[providers.own]\nbase_url = "{model.url}"\n[models."own/m"]\ninput_price = 1\noutput_price = 2'
    project.write("flue.config.toml", config)
    assert "--trust" in project.flue("models", "--ping").stderr and not model.requests
    assert listed(project, "--trust")["own/m"]["outputPrice"] == 2


def test_ping_asks_the_default_model_and_checks_the_other_keys(project, model):
    project.env |= wire.environment("anthropic", model.url) | wire.environment("gemini", model.url)
    model.script(lambda body: wire.reply("gemini", ["OK"]) if body else refuse(401, f"bad key {wire.KEY}"))
    run = project.flue("models", "--ping", "--json")
    assert run.status == 1 and wire.KEY not in run.stdout
    assert [(ping["provider"], ping["ok"]) for ping in run.json] == [("google", True), ("anthropic", False)]
    assert "ANTHROPIC_API_KEY" in run.json[1]["error"]["message"]
    alone = project.flue("models", "--ping", "--model", "google/gemini-4-neon")
    assert (alone.status, alone.stdout.split()[-1], len(model.requests)) == (0, "ok", 3)


def test_ping_takes_a_display_name(project, model):
    project.env |= wire.environment("anthropic", model.url)
    model.script(wire.reply("anthropic", ["OK"]))
    [ping] = project.flue("models", "--ping", "--json", "--model", "Claude Sonnet 4.6").json
    assert (ping["provider"], ping["model"], ping["ok"]) == ("anthropic", "anthropic/claude-sonnet-4-6", True)


def test_ping_with_nothing_to_try_fails(project):
    run = project.flue("models", "--ping")
    assert run.status == 1 and "no provider is set up" in run.stderr


def test_cwd_chooses_the_project(project, tmp_path):
    project.write("flue.config.toml", '[models."ollama/own"]\ninput_price = 1\noutput_price = 2')
    assert "ollama/own" in listed(project, "--cwd", str(project.root), "--trust", cwd=tmp_path)


def capable(body):
    """A model that passes every check but the cache's."""
    protocol = wire.protocol_of(body)
    sent = json.dumps(body)
    if word := re.search(r"The word is (\w+)", sent):
        return wire.reply(protocol, [word[1]])
    if "look_up_word" in sent:
        return wire.reply(protocol, calls=[("look_up_word", {})])
    if "Call finish" in sent:
        return wire.reply(protocol, calls=[("finish", {"numbers": [2, 3], "sum": 5})])
    return wire.reply(protocol, ["Green."], thought="Hm." if "primes" in sent else None)


def statuses(report):
    return " ".join(outcome["status"] for outcome in report["checks"].values())


def test_check_tries_every_provider_that_is_set_up(project, model):
    for protocol in wire.PROTOCOLS:
        project.env |= wire.environment(protocol, model.url)
    model.script(lambda body: capable(body) if body else Reply(body={"data": [{"id": "embedder"}, {"id": "local"}]}))
    run = project.flue("models", "--check", "--json")
    assert run.status == 0
    assert {report["model"]: statuses(report) for report in run.json} == dict.fromkeys(
        ("google/gemini-3.8-flash", "anthropic/claude-haiku-4-5", "openai/gpt-6-luna", "openai-compatible/local"),
        "ok ok ok ok no",
    )


def test_check_prints_a_table(project, model):
    cached = say("OK", usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 50}})
    model.script(lambda body: cached if "Rule 1:" in json.dumps(body) else capable(body))
    run = project.flue("models", "--check", env=wire.environment("openai-chat", model.url))
    header, row = (line.split()[:6] for line in run.stdout.splitlines())
    assert header == ["MODEL", "TOOL", "REASONING", "IMAGE", "RESULT", "CACHE"]
    assert row == ["openai-compatible/scripted", *["ok"] * 5]


@pytest.mark.parametrize(
    ("trigger", "reply", "expected", "status"),
    [
        ("The word is", say("No idea."), "failed ok ok ok no", 1),
        ("Call finish", call(("finish", {"numbers": "many"})), "ok ok ok failed no", 1),
        ("primes", refuse(400, "this model does not support thinking"), "ok no ok ok no", 0),
        ("colour", refuse(400, "this model does not support images"), "ok ok no ok no", 0),
        ("", refuse(401, "bad key"), "failed skipped skipped skipped skipped", 1),
    ],
)
def test_check_tells_a_failure_from_a_missing_feature(project, model, trigger, reply, expected, status):
    model.script(lambda body: reply if trigger in json.dumps(body) else capable(body))
    run = project.flue("models", "--check", "--json", env=wire.environment("openai-chat", model.url))
    assert (statuses(run.json[0]), run.status) == (expected, status)
