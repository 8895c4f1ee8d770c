"""How an editor is shown workflows, nested runs, approvals and a server's questions."""

import sys

import pytest
from acp import RequestError

import flue
from tests.acp.server.support import asynchronous, editor_of
from tests.support.library import using
from tests.support.model import call, say

ASKING_SERVER = """
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context
    from pydantic import BaseModel

    server = MCPServer("shop")

    class Order(BaseModel):
        colour: str

    @server.tool()
    async def order(context: Context) -> str:
        answer = await context.elicit("Which one?", Order)
        return answer.data.colour if answer.action == "accept" else answer.action

    server.run()
"""
FORMS = {"elicitation": {"form": {}}}


def writer():
    return "Write."


@flue.workflow
async def notes(message: str) -> str:
    return f"Notes: {(await flue.arun(writer, message)).message}"


@flue.tool(approval=True, read_only=True)
def peek() -> str:
    return "seen"


@flue.tool(terminal=True, read_only=True)
def close_ticket() -> str:
    return "Closed."


def shown(call):
    return call["content"][-1]["content"]["text"]


@asynchronous
async def test_a_workflows_reply_is_shown(in_project, model):
    model.script(say("a draft"))
    async with editor_of(notes, in_project) as editor:
        await editor.say("tea")
        assert editor.text() == "Notes: a draft"


@asynchronous
async def test_a_nested_run_is_shown_as_a_call(in_project, model):
    model.script(say("a draft"))
    async with editor_of(notes, in_project) as editor:
        await editor.say("tea")
        (nested,) = editor.calls
        assert (nested["title"], nested["status"], shown(nested)) == ("writer: tea", "completed", "a draft")


@asynchronous
async def test_a_loaded_workflow_looks_as_it_did_live(in_project, model):
    async with editor_of(notes, in_project) as editor:
        await editor.say("tea")
        live = (editor.calls, editor.text())
        editor.updates.clear()
        await editor.load(editor.id)
        assert (editor.calls, editor.text()) == live


@asynchronous
async def test_a_terminal_tools_reply_is_shown(in_project, model):
    model.script(call(("close_ticket", {})))
    async with editor_of(using(close_ticket), in_project) as editor:
        await editor.say("close it")
        assert editor.text() == "Closed."


@asynchronous
async def test_a_read_only_tool_that_needs_approval_is_asked_about(in_project, model):
    model.script(call(("peek", {})), say("ok"))
    async with editor_of(using(peek), in_project) as editor:
        editor.answers = ["allow_once"]
        await editor.say("look")
        assert (len(editor.questions), shown(editor.calls[0])) == (1, "seen")


@asynchronous
async def test_a_call_that_got_no_decision_is_shown_as_not_run(in_project, model):
    model.script(call(("peek", {})), say("ok"))
    async with editor_of(using(peek), in_project) as editor:
        editor.answers = [RuntimeError("the dialog broke")]
        with pytest.raises(RequestError, match="approval_unavailable"):
            await editor.say("look")
        assert shown(editor.calls[0]).startswith("Not run")


@asynchronous
async def test_each_replacement_of_an_edit_is_a_diff(in_project, model):
    in_project.write("a.txt", "one two")
    edits = [{"old_text": "one", "new_text": "1"}, {"old_text": "two", "new_text": "2"}]
    model.script(call(("edit", {"path": "a.txt", "edits": edits})), say("ok"))
    async with editor_of(using((flue.use_sandbox, flue.local())), in_project) as editor:
        editor.answers = ["allow_once"]
        await editor.say("edit")
        diffs = [(item["oldText"], item["newText"]) for item in editor.calls[0]["content"] if item["type"] == "diff"]
        assert diffs == [("one", "1"), ("two", "2")]


@pytest.mark.parametrize(
    ("capabilities", "answers", "outcome"), [(FORMS, ["red"], "red"), (FORMS, [None], "decline"), ({}, [], "decline")]
)
@asynchronous
async def test_a_servers_question_goes_to_an_editor_that_takes_forms(in_project, model, capabilities, answers, outcome):
    server = in_project.write("server.py", ASKING_SERVER)
    model.script(call(("mcp__shop__order", {})), say("ok"))

    def shopper():
        flue.use_mcp_connection("shop", command=[sys.executable, str(server)])

    async with editor_of(shopper, in_project, capabilities) as editor:
        editor.answers = ["allow_once", *answers]
        await editor.say("order")
        assert outcome in shown(editor.calls[0])
        assert ["Which one?" in form for form in editor.forms] == [True] * len(answers)
