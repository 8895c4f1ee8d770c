"""Limits, retries and fallbacks."""

import pytest

from tests.support.model import Reply, call, chunk, refuse, say, turn

COUNTER = """
    def tick() -> str:
        with open("ticks", "a") as file:
            file.write("x")

    @agent
    def counter():
        use_tool(tick)
        use_limits(max_turns=2)
"""
PRICES = '[models."openai-compatible/scripted"]\ninput_price = 1000\noutput_price = 10000'
AT_ONCE = {"retry_after_ms": "1"}


def test_the_last_allowed_turns_tools_run_and_the_conversation_goes_on(project, model):
    project.agent(COUNTER)
    model.script(lambda request: call("tick"))
    run = project.run("--id", "c")
    run.error("limit_exceeded", "failed")
    assert (run.envelope["usage"]["turns"], run.envelope["usage"]["toolCalls"]) == (2, 2)
    assert project.run("--id", "c", "--max-turns", "3").envelope["usage"]["turns"] == 3
    assert (project.root / "ticks").read_text() == "x" * 5
    model.script(call("tick"), say("enough"))
    assert project.run("--id", "c").reply == "enough"


@pytest.mark.slow
def test_there_is_a_default_limit_of_500_turns(project, model):
    project.agent("@agent\ndef a(): use_tool(tool(lambda: 'ok', name='act'))")
    model.script(call("act", id="call_0"))
    run = project.run("--quiet")
    run.error("limit_exceeded")
    assert run.envelope["usage"]["turns"] == 500


def test_there_is_a_default_timeout_of_an_hour(project):
    events = project.flue("run", "agent.py", "-m", "hi", "-d", "event-stream").lines
    assert [event["timeout"] for event in events if event["type"] == "opened"] == [3600]


def test_a_cost_limit_stops_the_run_and_keeps_its_usage(project, model):
    project.write("flue.config.toml", PRICES)
    model.script(call("missing"))
    run = project.run("--max-cost", "0.5")
    run.error("limit_exceeded", "failed")
    assert run.envelope["usage"]["cost"] == pytest.approx(0.6)
    assert "$0.6000" in run.stderr.splitlines()[-1]


def test_a_cost_limit_needs_a_price_and_reported_usage(project, model):
    assert "input_price" in project.run("--max-cost", "1").error("model_not_found", "error")
    assert not model.requests
    project.write("flue.config.toml", PRICES)
    model.script(call("missing", usage=None))
    assert "no usage" in project.run("--max-cost", "1").error("limit_exceeded")
    assert len(model.requests) == 1


def test_a_timeout_from_the_agent_ends_a_slow_model(project, model):
    project.agent("@agent\ndef quick(): use_limits(timeout=0.3)")
    model.script(say("late", delay=30))
    project.run().error("submission_timeout", "failed")


def test_retries_are_bounded_and_shown(project, model):
    model.script(refuse(503, "overloaded", **AT_ONCE))
    run = project.run()
    assert "tried 4 times" in run.error("provider_error", "failed")
    assert (len(model.requests), run.stderr.count("↻")) == (4, 3)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (refuse(429, "slow down", retry_after="86400"), "86400 s"),
        (refuse(429, "You exceeded your current quota", "insufficient_quota"), "quota"),
        (Reply(body=b"<html>Sign in</html>"), "not an event stream"),
    ],
)
def test_what_waiting_cannot_cure_fails_at_once(project, model, reply, words):
    model.script(reply)
    assert words in project.run().error("provider_error")
    assert len(model.requests) == 1


def test_heartbeats_do_not_keep_a_stalled_stream_alive(project, model):
    model.script(Reply([chunk(content="one"), *[0.05, b": ping\n\n"] * 600]), say("fresh"))
    run = project.run(env={"FLUE_IDLE_TIMEOUT": "0.5"})
    assert run.reply == "fresh"
    assert "stalled" in run.stderr


def test_done_ends_the_turn_though_the_socket_stays_open(project, model):
    model.script(Reply([chunk(content="whole"), "[DONE]", 600]))
    assert project.run(timeout=15).reply == "whole"


def test_fallbacks_take_over_after_the_retries_and_stay(project, model):
    project.agent("@agent\ndef a(): use_model('openai-compatible/first', fallbacks=['openai-compatible/second'])")
    model.script(*[refuse(500, "down", **AT_ONCE)] * 4, call("missing"), say("rescued"))
    run = project.run()
    assert run.reply == "rescued"
    assert [request["model"] for request in model.requests] == ["first"] * 4 + ["second"] * 2
    assert "retrying with openai-compatible/second" in run.stderr


def test_a_dry_run_needs_no_key_for_the_fallbacks(project, model):
    project.agent("@agent\ndef a(): use_model(fallbacks=['anthropic/second'])")
    env = {"ANTHROPIC_BASE_URL": model.url}
    project.run(env=env).error("credentials_missing", "error")
    assert project.run("--model", "flue/echo", env=env).reply == "hi"


def test_a_failed_attempt_that_was_billed_counts_in_the_usage(project, model):
    billed = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 1}}
    model.script(Reply([chunk(content="half"), billed]), turn(chunk(content="whole")))
    usage = project.run().envelope["usage"]
    assert (usage["inputTokens"], usage["turns"]) == (107, 1)
