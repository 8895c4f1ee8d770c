"""Long conversations, and histories that a provider rejects."""

import json
import sqlite3

from hypothesis import given
from hypothesis import strategies as st

from flue.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from flue.runtime.middleware.compaction import split
from tests.support.model import call, refuse, say

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
OVERFLOW = refuse(400, "This model's maximum context length is 2000 tokens.", "context_length_exceeded")


def reader(options="", instructions="Read."):
    return f"""
        @agent
        def reader():
            use_model({options})
            pages, set_pages = use_persistent_state("pages", 0)

            @use_tool
            def read(size: int = 1500) -> str:
                set_pages(lambda old: old + 1)
                return "x" * size

            return {instructions!r} + f" pages={{pages}}"
    """


def is_summary_request(request):
    return any(request["messages"][end]["content"].count("Write a summary") for end in (0, -1))


def small_model(reads, window=8000, size=1500):
    """Reads `reads` times and then answers. It overflows on more than `window` bytes."""
    made = []

    def answer(request):
        used = len(json.dumps(request["messages"]))
        usage = {"prompt_tokens": used // 4, "completion_tokens": 5}
        if used > window:
            return OVERFLOW
        if is_summary_request(request):
            return say("SUMMARY", usage=usage)
        made.append(1)
        return call(("read", {"size": size}), usage=usage) if len(made) <= reads else say("done", usage=usage)

    return answer


def test_a_known_window_is_never_overrun_and_the_log_stays_whole(project, model):
    project.agent(reader("context_window=2000"))
    model.script(small_model(12))
    run = project.run("--id", "c", message="the task")
    assert run.reply == "done"
    assert "SUMMARY" not in run.stderr
    assert all(len(json.dumps(request["messages"])) <= 8000 for request in model.requests)
    assert run.envelope["usage"]["turns"] == len(model.requests) > 13
    assert model.said("user")[0].endswith("SUMMARY")
    assert (model.said("user")[1], model.said("tool")[-1]) == ("the task", "x" * 1500)
    with sqlite3.connect(project.root / ".flue_cache/run.db") as store:
        assert store.execute("SELECT count(*) FROM flue_records WHERE body LIKE '%tool_finished%'").fetchone() == (12,)

    before = model.requests[-1]["messages"]
    assert project.run("--id", "c").reply == "done"
    assert model.said("system") == ["Read. pages=12"]
    assert model.requests[-1]["messages"][: len(before)] == before or model.said("user")[0].endswith("SUMMARY")


def test_an_unknown_window_compacts_on_overflow(project, model):
    project.agent(reader())
    model.script(small_model(12))
    run = project.run()
    assert (run.reply, run.envelope["usage"]["toolCalls"]) == ("done", 12)


def test_a_single_result_larger_than_the_window_is_summarized_too(project, model):
    project.agent(reader())
    model.script(small_model(1, size=30_000))
    assert project.run().reply == "done"


def test_compaction_can_be_switched_off(project, model):
    project.agent(reader("context_window=2000, compaction=False"))
    model.script(small_model(12))
    project.run().error("context_overflow", "failed")
    assert not any(map(is_summary_request, model.requests))


def test_instructions_larger_than_the_window_end_in_an_error_not_a_loop(project, model):
    model.script(small_model(0))
    project.run("--id", "c")
    project.agent(reader("context_window=2000", "y" * 9000).replace("def reader", "def hello"))
    assert "Shorten the instructions" in project.run("--id", "c").error("context_overflow")
    assert len(model.requests) <= 5


def test_a_message_larger_than_the_window_does_not_spoil_the_conversation(project, model):
    model.script(small_model(0))
    project.run("--id", "c", message="z" * 20_000).error("context_overflow")
    assert project.run("--id", "c", message="shorter").reply == "done"


def test_a_full_window_after_the_final_answer_leaves_the_run_completed(project, model):
    project.agent(reader("context_window=2000"))
    model.script(say("long", usage={"prompt_tokens": 1900, "completion_tokens": 90}), say("SUMMARY"), say("next"))
    assert project.run("--id", "c").reply == "long"
    assert len(model.requests) == 1
    assert project.run("--id", "c", message="w" * 2400).reply == "next"
    assert is_summary_request(model.requests[1])


def test_every_tool_result_is_capped(project, model):
    project.agent(reader())
    model.script(call(("read", {"size": 5_000_000})), say("done"))
    project.run()
    (result,) = model.said("tool")
    assert len(result) <= 50_000
    assert "truncated" in result


def test_a_rate_limit_on_tokens_is_not_an_overflow(project, model):
    model.script(
        say("one"), refuse(429, "Too many tokens per day: reduce the length of the messages", retry_after="999")
    )
    project.run("--id", "c")
    project.run("--id", "c").error("provider_error")
    assert not any(map(is_summary_request, model.requests))


def test_a_file_that_is_no_image_is_refused_before_the_run(project, model):
    project.write("shot.png", "<html>")
    assert "shot.png" in project.run("--attach-image", "shot.png").error("invalid_request", "error")
    assert "missing.txt" in project.run("--attach-file", "missing.txt").error("invalid_request", "error")


def refuses_images(request):
    return refuse(400, "Invalid image.") if "image_url" in str(request) else say("seen")


def test_a_rejected_image_of_the_current_message_fails_the_run(project, model):
    project.write("shot.png", PNG)
    model.script(refuses_images)
    assert "takes this attachment" in project.run("--attach-image", "shot.png").error("provider_error", "failed")
    assert len(model.requests) == 1


def test_a_rejected_image_of_an_older_message_gives_way_to_a_note(project, model):
    project.write("shot.png", PNG)
    project.run("--id", "c", "--attach-image", "shot.png")
    model.script(refuses_images)
    assert project.run("--id", "c").reply == "seen"
    assert "image was left out" in model.said("user")[0]
    assert project.run("--id", "c").reply == "seen"
    assert len(model.requests) == 4


def test_a_summary_is_asked_for_on_the_cached_prefix(project, model):
    project.agent(
        "@agent\ndef a(): use_model(context_window=2000); use_tool(tool(lambda size: 'x' * size, name='read'))"
    )
    model.script(small_model(12, size=600))
    assert project.run().reply == "done"
    index = next(index for index, request in enumerate(model.requests) if is_summary_request(request))
    before, summary = model.requests[index - 1 : index + 1]
    assert summary["tools"] == before["tools"]
    assert summary["messages"][: len(before["messages"])] == before["messages"]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6000)), min_size=1, max_size=12), st.integers(0, 3000))
def test_a_split_loses_nothing_and_never_parts_a_call_from_its_result(turns, recent):
    messages = []
    for number, (calls, size) in enumerate(turns):
        ids = [f"{number}-{index}" for index in range(calls)]
        if ids:
            messages.append(AssistantMessage(tuple(ToolCall(id, "tool", "{}") for id in ids)))
            messages += [ToolResult(id, "tool", "x" * size) for id in ids]
        else:
            messages.append(UserMessage((Text(f"{number}" + "x" * size),)))
    old, kept = split(messages, recent)
    assert sorted(map(id, old + kept)) == sorted(map(id, messages))
    called = [call.id for message in kept if isinstance(message, AssistantMessage) for call in message.calls]
    assert called == [message.call_id for message in kept if isinstance(message, ToolResult)]
    assert not isinstance(messages[-1], UserMessage) or kept[-1] is messages[-1]


def test_a_model_whose_every_summary_is_cut_can_still_go_on(project, model):
    project.agent(reader("context_window=2000"))
    whole = small_model(6)
    model.script(lambda request: say("So far", finish="length") if is_summary_request(request) else whole(request))
    run = project.run()
    assert run.reply == "done" and "cut the summary twice" in run.stderr


def test_a_summary_that_the_token_limit_cut_is_asked_for_again(project, model):
    project.agent(reader("context_window=2000"))
    whole, cut = small_model(6), [say("The user wants us to never", finish="length")]
    model.script(lambda request: cut.pop() if cut and is_summary_request(request) else whole(request))
    assert project.run().reply == "done"
    assert model.said("user")[0].endswith("SUMMARY") and not cut and "to never" not in str(model.requests)


def test_a_call_id_is_not_used_again_after_a_compaction(project, model):
    project.agent(reader("context_window=2000"))

    def answer(request):
        if is_summary_request(request) or request["messages"][-1]["role"] == "tool":
            return say("done")
        return call(("read", {"size": 3000}), id="call_0")

    model.script(answer)
    runs = [project.flue("run", "agent.py", "-m", "hi", "--id", "c", "-d", "event-stream") for _ in range(8)]
    events = [event for run in runs for event in run.lines]
    ids = {event["call"]["id"] for event in events if event["type"] == "tool_started"}
    assert len(ids) == 8 and any(event["type"] == "compacted" for event in events)


def test_an_image_goes_to_a_fallback_before_it_is_given_up(project, model):
    project.write("shot.png", PNG)
    project.agent(reader("fallbacks=['openai-compatible/seeing']"))
    model.script(refuse(404, "No endpoints found that support image input"), say("seen"))
    assert project.run("--attach-image", "shot.png").reply == "seen"
    assert model.requests[-1]["model"] == "seeing" and "image_url" in str(model.requests[-1])


def test_a_repair_that_does_not_help_is_not_kept(project, model):
    project.write("shot.png", PNG)
    model.script(refuse(400, "Invalid schema for function 'crop': In context=('properties', 'image')"))
    project.run("--id", "c", "--attach-image", "shot.png").error("provider_error")
    model.script(say("seen"))
    assert project.run("--id", "c").reply == "seen" and "image_url" in str(model.requests[-1])


def test_a_max_tokens_beyond_the_window_leaves_the_history_alone(project, model):
    words = "'max_completion_tokens' is too large: 40000. This model's maximum context length is 32768 tokens"
    model.script(say("one"), refuse(400, words))
    project.run("--id", "c")
    assert "lower max_tokens" in project.run("--id", "c").error("provider_error")
    assert not any(map(is_summary_request, model.requests))
