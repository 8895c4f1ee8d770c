"""A run completes only on evidence that its work was done."""

import json
from dataclasses import dataclass, field

import pytest

import flue
from flue.testing import call
from tests.mcp.support import SERVER
from tests.support import model as http
from tests.support.library import failure, tool_results, using


@dataclass
class Review:
    summary: str
    blockers: list[str] = field(default_factory=list)


REVIEW = (flue.use_result, Review)


def save(name: str) -> str:
    if name == "locked":
        raise PermissionError("that note is locked")
    return "saved"


@flue.tool(read_only=True)
def stock() -> int:
    return 7


def test_a_silent_model_is_reminded_once(script):
    script.add(call("stock"), "", "Seven.")
    assert flue.run(using(stock), "go").message == "Seven."


def test_silence_after_only_reading_is_an_empty_run(script):
    script.add(["I will look.", call("stock")], "", "")
    assert failure(using(stock)).type == "empty_run"


def test_after_a_change_the_text_beside_the_call_is_the_reply(script):
    script.add(["Saving it.", call("save", name="a")], "", "")
    assert flue.run(using(save), "go").message == "Saving it."


@pytest.mark.parametrize("order", [1, -1])
def test_a_result_beside_a_failed_call_is_not_accepted(script, order):
    script.add([call("save", name="locked"), call("finish", summary="saved")][::order], call("finish", summary="not"))
    assert flue.run(using(save, REVIEW), "go").result == Review("not")
    assert any("because save failed" in text for text in tool_results(script))


def test_a_terminal_tool_beside_a_failed_call_does_not_end_the_run(script):
    script.add([call("save", name="locked"), call("done")], "It is locked.")
    assert (
        flue.run(using(save, flue.tool(lambda: "Saved.", name="done", terminal=True)), "go").message == "It is locked."
    )


@pytest.mark.parametrize(
    ("value", "message", "result"), [("Sunny.", "Sunny.", None), ({"a": 1}, "", {"a": 1}), (None, "", None)]
)
def test_a_terminal_tools_text_is_the_reply_and_any_other_value_the_result(script, value, message, result):
    script.add(call("done"))
    done = flue.run(using(flue.tool(lambda: value, name="done", terminal=True)), "go")
    assert (done.message, done.result) == (message, result)


def test_a_terminal_tools_value_must_fit_the_result_type(script):
    script.add(call("done"), call("finish", summary="s"))
    assert flue.run(using(flue.tool(lambda: 7, name="done", terminal=True), REVIEW), "go").result == Review("s")


@pytest.mark.parametrize("text", ['{"summary": "s"}', '```json\n{"summary": "s"}\n```'])
def test_a_result_as_plain_json_is_accepted(script, text):
    script.add(text)
    assert flue.run(using(REVIEW), "go").result == Review("s")


def test_a_reminder_forces_finish(script):
    script.add('{"sumary": "s"}', call("finish", summary="s"))
    flue.run(using(REVIEW), "go")
    assert [request.tool_choice for request in script.requests] == [None, "finish"]


def test_a_result_and_an_argument_follow_the_same_rules(script):
    def file(review: Review) -> str:
        return repr(review)

    misspelt, lenient = {"summary": "s", "blocker": ["x"]}, {"summary": "s", "blockers": '["x"]'}
    script.add(call("file", review=misspelt), call("file", review=lenient))
    script.add(call("finish", **misspelt), call("finish", **lenient))
    assert flue.run(using(file, REVIEW), "go").result == Review("s", ["x"])
    first, second, third = tool_results(script)
    assert "unknown field `blocker`" in first
    assert second == repr(Review("s", ["x"]))
    assert "unknown field `blocker`" in third


def test_a_misspelt_field_of_the_creation_data_is_refused(script):
    error = failure(using((flue.use_initial_data, Review)), data={"summary": "s", "Blockers": []})
    assert error.type == "invalid_request"
    assert "Blockers" in error.message


CALLS_AS_TEXT = [
    "<function=save>\n<parameter=name>a</parameter></function>",
    '<tool_call>\n{"name": "save"}</tool_call>',
]


@pytest.mark.parametrize("text", CALLS_AS_TEXT)
def test_a_call_written_as_text_is_never_the_reply(script, text):
    script.add(text, text, text)
    assert "as text" in failure(using(save)).message


@pytest.mark.parametrize("text", ["Write `<function=save>` for that.", "<function=other>", "<tool_call> is a tag."])
def test_a_reply_may_speak_of_such_markup(script, text):
    script.add(text)
    assert flue.run(using(save), "go").message == text


def test_the_same_failing_call_ends_the_run_after_ten_times(script):
    script.add(*[call("save", name="locked")] * 11)
    error = failure(using(save))
    assert (error.type, error.result.usage.tool_errors) == ("limit_exceeded", 10)


def test_a_success_in_between_lets_a_failing_call_be_repeated(script):
    script.add(*[call("save", name="locked"), call("save", name="a")] * 11, "done")
    assert flue.run(using(save), "go").usage.tool_errors == 11


def test_a_long_result_can_be_read_whole_in_a_later_run(script):
    text = "".join(f"row {number} é\n" for number in range(12_000))
    agent = using(flue.tool(lambda: text, name="rows"))
    script.add(call("rows"), "ok")
    call_id = flue.run(agent, "go", id="c").calls[0].id
    pages, offset = [], 0
    while offset is not None:
        script.add(call("read_result", call_id=call_id, offset=offset), "ok")
        page, _, note = flue.run(agent, "more", id="c").calls[0].result.rpartition("\n[")
        pages.append(page or note)
        offset = int(note.split()[-1].rstrip("]")) if page else None
    assert "".join(pages) == text


def test_a_call_that_carries_the_mask_is_refused_also_in_a_later_run(script, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-4f9a1c77e2b5d803")
    agent = using(flue.tool(lambda: "token: tok-4f9a1c77e2b5d803", name="look"), save)
    script.add(call("look"), call("save", name="[masked]"), "ok", call("save", name="[masked]"), "ok")
    assert flue.run(agent, "go", id="c").calls[1].is_error
    monkeypatch.delenv("SERVICE_TOKEN")
    assert flue.run(agent, "go", id="c").calls[0].is_error


def test_the_mask_is_ordinary_text_where_nothing_was_masked(script):
    script.add(call("save", name="[masked]"), "ok")
    assert not flue.run(using(save), "write [masked]").calls[0].is_error


def test_a_tool_pattern_ignores_letter_case(script):
    script.add(call("save", name="a"), "ok")
    assert [denial.tool for denial in flue.run(using(save), "go", deny_tools=["Save"]).denied] == ["save"]


@pytest.mark.parametrize("pattern", ["bash,write", "bash(rm *)", "bash write"])
def test_a_tool_pattern_that_can_match_nothing_is_refused(project, pattern):
    assert "--deny-tool" in project.run("--deny-tool", pattern).error("usage_error", "error")


def test_parallel_tasks_keep_near_the_cost_limit(project, model):
    project.write("flue.config.toml", '[models."openai-compatible/scripted"]\ninput_price = 10000\noutput_price = 0')
    project.agent("def sub(): return 'SUB'\n@agent\ndef a(): use_subagent(sub); return 'top'")
    tasks = http.call(*[("task", {"agent": "sub", "prompt": str(number)}) for number in range(20)])
    model.script(lambda request: http.say("x", delay=0.1) if "SUB" in json.dumps(request["messages"][0]) else tasks)
    run = project.run("--max-cost", "1.5")
    run.error("limit_exceeded")
    assert run.envelope["usage"]["cost"] == 2


def test_a_tool_cannot_eat_the_commands_stdin(project, model):
    project.agent("@agent\ndef a(): use_tool(tool(lambda: subprocess.check_output('cat'), name='cat'))")
    model.script(http.call("cat"), http.say("ok"))
    with project.write("ids", "1\n2\n").open() as ids:
        run = project.run(stdin=ids)
        assert ids.read() == "1\n2\n"
    assert model.said("tool") == ["(no output)"]
    assert run.stderr.count("--attach-file -") == 1


def test_stdin_that_was_attached_is_not_called_unread(project):
    assert "is not read" not in project.run("--attach-file", "-", input="the diff").stderr


def test_an_answer_that_was_sent_back_is_no_evidence_for_a_silent_end(script):
    @flue.tool(terminal=True)
    def answer(text: str) -> str:
        return text

    script.add(call("answer", text="rude"), "", "")
    agent = using(answer, (flue.use_agent_finish, lambda run: "Be polite." if run.reply == "rude" else None))
    assert failure(agent).type == "empty_run"


def test_silence_after_an_mcp_tool_that_says_it_only_reads_is_no_success(project, model):
    project.agent(f"@agent\ndef helper():\n    use_mcp_connection('s', command={SERVER!r})\n")
    model.script(http.call(("mcp__s__environment", {})), http.say(""), http.say(""))
    run = project.run()
    assert run.error("empty_run")
    assert (run.envelope["usage"]["toolCalls"], run.envelope["usage"]["toolErrors"]) == (1, 0)
