"""Streams that break or stall, in this process and without the waits between attempts."""

import asyncio
import json
import random
import threading
import time

import pytest

import flue
from flue.events import TextDelta
from tests.models.helpers import MODELS
from tests.support import wire
from tests.support.model import Reply, chunk, say, turn

HALF = wire.events("anthropic", ["Half"])[:3]


@pytest.fixture
def run(in_project, model, monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda low, high: 0)

    def run(protocol="openai-chat", idle_timeout=60, **options):
        for name, value in (wire.environment(protocol, model.url) | {"FLUE_IDLE_TIMEOUT": idle_timeout}).items():
            monkeypatch.setenv(name, str(value))
        return flue.run(plain, "hi", **options)

    return run


@flue.agent
def plain():
    flue.use_model(thinking="high")


@pytest.mark.parametrize("protocol", wire.PROTOCOLS)
def test_a_stream_that_breaks_off_is_asked_for_again(run, model, protocol):
    whole = wire.events(protocol, ["Half", " of it"], thought="Hm.", signature="Y3V0")
    cut = next(index for index, event in enumerate(whole) if "Half" in json.dumps(event)) + 1
    model.script(Reply(whole[:cut]), wire.reply(protocol, ["All of it"]))
    assert run(protocol).message == "All of it"
    assert model.requests[0] == model.requests[1]


def test_a_finish_reason_of_error_is_retried_and_then_fails(run, model):
    model.script(say("so far", finish="error"))
    with pytest.raises(flue.FlueError, match="finish reason 'error'") as raised:
        run()
    assert raised.value.type == "provider_error" and 1 < len(model.requests) < 10


@pytest.mark.parametrize(
    "frame",
    [
        b'error: {"code": 500, "message": "it broke"}\n\n',
        b'event: error\ndata: {"message": "it broke"}\n\n',
        {"object": "error", "message": "it broke"},
        {"detail": "it broke"},
    ],
)
def test_an_error_in_any_shape_spoils_the_stream_even_if_done_follows(run, model, frame):
    model.script(Reply([chunk(content="The answer is"), frame, "[DONE]"]))
    with pytest.raises(flue.FlueError, match="it broke"):
        run()


@pytest.mark.parametrize("reason", ["max_tokens", "MAX_TOKENS", "model_context_window_exceeded"])
def test_a_vendors_own_word_for_a_cut_reply_counts_through_a_gateway(run, model, reason):
    model.script(say("so far", finish=reason))
    with pytest.raises(flue.FlueError, match="cut by the token limit"):
        run()


@pytest.mark.parametrize(("priced", "cost"), [(True, pytest.approx(0.002)), (False, None)])
def test_an_attempt_that_a_cancel_cuts_short_is_part_of_the_cost(run, project, model, priced, cost):
    def cancel_at_text(event):
        events.append(event)
        if isinstance(event, TextDelta):
            (main,) = (task for task in asyncio.all_tasks() if task.get_coro().__name__ == "arun")
            main.cancel()

    project.write("flue.config.toml", '[models."anthropic/own"]\n' + "input_price = 10\noutput_price = 1000" * priced)
    model.script(Reply([*HALF, 30.0]))
    events = []
    with pytest.raises(asyncio.CancelledError):
        run("anthropic", model="anthropic/own", on_event=cancel_at_text)
    assert (events[-1].envelope.usage.input_tokens, events[-1].envelope.usage.cost) == (100, cost)


def test_a_failed_attempt_is_part_of_the_cost(run, project, model):
    project.write("flue.config.toml", f'[models."{MODELS["anthropic"]}"]\ninput_price = 10\noutput_price = 1000')
    model.script(Reply(HALF), wire.reply("anthropic", ["done"]))
    usage = run("anthropic").usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (200, 11, pytest.approx(0.013))


def test_pings_do_not_keep_a_stalled_stream_alive_for_ever(run, model):
    model.script(Reply([*HALF, *[0.01, {"type": "ping"}] * 10000]), wire.reply("anthropic", ["done"]))
    events = []
    assert run("anthropic", idle_timeout=0.1, on_event=events.append).message == "done"
    assert "stalled" in repr(events)


def test_a_model_may_be_silent_for_longer_while_it_reasons(run, model):
    model.script(turn(chunk(reasoning_content="Hm."), 0.5, chunk(content="done")))
    assert run(idle_timeout=0.4).message == "done"
    assert len(model.requests) == 1


def test_a_slow_reader_of_the_output_is_not_taken_for_a_stalled_stream(run, model):
    reading = threading.Event()
    sent = threading.Event()

    def stream():
        yield from (chunk(content="slow"), 0)
        reading.wait()
        yield from (*say(" but sure").events, 0)
        sent.set()

    def read_slowly(event):
        if getattr(event, "text", "") == "slow":
            reading.set()
            sent.wait()
            time.sleep(0.4)

    model.script(Reply(stream()))
    assert run(idle_timeout=0.3, on_event=read_slowly).message == "slow but sure"
    assert len(model.requests) == 1
