import asyncio
import json
import os
import pty
import select
from types import SimpleNamespace

import pytest

from tests.mcp.support import SERVER, scripted, use
from tests.support.command import finish
from tests.support.model import call, say

FIELDS = {
    "name": {"type": "string", "title": "Your name", "minLength": 2},
    "age": {"type": "integer", "minimum": 0, "default": 30},
    "subscribe": {"type": "boolean"},
    "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
    "extras": {"type": "array", "items": {"type": "string", "enum": ["ham", "egg"]}},
}


def form(*names, required=()):
    schema = {"type": "object", "properties": {name: FIELDS[name] for name in names}, "required": list(required)}
    return {"message": "Tell \x1b[2Jme\nmore.", "requestedSchema": schema}


@pytest.fixture
def elicit(tmp_path):
    def elicit(request, *answers, delay=0.0, timeout=None):
        """Without answers, nobody can be asked."""
        questions = []

        async def ask_user(question):
            questions.append(question)
            await asyncio.sleep(delay)
            return answers[len(questions) - 1]

        server = scripted("more", timeout=timeout)
        seen = use(tmp_path, [server], ("mcp__s__elicit", request), ask_user=ask_user if answers else None)
        return SimpleNamespace(result=json.loads(seen.results[0]), questions=questions, logs=seen.logs)

    return elicit


def test_a_form_is_asked_field_by_field(elicit):
    asked = elicit(form(*FIELDS), "Ada", "", "y", "Large", "ham, egg")
    content = {"name": "Ada", "age": 30, "subscribe": True, "size": "l", "extras": ["ham", "egg"]}
    assert asked.result == {"action": "accept", "content": content}
    assert asked.questions[0] == "MCP server 's' asks: Tell me more. (/no declines) Your name [optional]:"
    assert asked.questions[3] == "size [one of Small, Large; optional]:"


def test_an_answer_that_does_not_fit_is_asked_for_again(elicit):
    asked = elicit(form("name", "age", required=["name"]), "", "A", "Ada", "old", "-1", "41")
    assert asked.result["content"] == {"name": "Ada", "age": 41}
    assert asked.questions[4].startswith("'old' is not a number. age")


@pytest.mark.parametrize(("answers", "action"), [(["/no"], "decline"), ([None], "cancel"), (["x"] * 3, "cancel")])
def test_the_user_can_leave_a_form(elicit, answers, action):
    assert elicit(form("age"), *answers).result == {"action": action}


@pytest.mark.parametrize(("answer", "action"), [("y", "accept"), ("", "decline"), ("n", "decline")])
def test_a_form_without_fields_needs_a_yes(elicit, answer, action):
    assert elicit(form(), answer).result["action"] == action


def test_a_url_is_shown_for_the_user_to_open(elicit):
    asked = elicit({"mode": "url", "message": "Pay.", "url": "http://127.0.0.1:9/pay", "elicitationId": "1"}, "y")
    assert asked.result == {"action": "accept"} and "Open http://127.0.0.1:9/pay" in asked.questions[0]


def test_the_users_time_does_not_count_against_the_timeout(elicit):
    assert elicit(form(), "y", delay=1.3, timeout=1).result["action"] == "accept"


def test_without_a_user_the_defaults_are_sent(elicit):
    assert elicit(form("name", "age")).result == {"action": "accept", "content": {"age": 30}}


@pytest.mark.parametrize("question", [form(), form("subscribe"), form("name", "age", required=["name"])])
def test_without_a_user_what_the_defaults_cannot_answer_is_declined(elicit, question):
    asked = elicit(question)
    assert asked.result == {"action": "decline"} and "nobody can be asked" in asked.logs[0]


def test_the_command_asks_on_its_terminal(project, model):
    project.agent(f"@agent\ndef helper():\n    use_mcp_connection('s', command={[*SERVER, 'more']!r})\n")
    model.script(call(("mcp__s__elicit", form("name"))), say("done"))
    terminal, stdin = pty.openpty()
    process = project.start_run(stdin=stdin)
    shown = b""
    while b"Your name [optional]: " not in shown:
        assert select.select([terminal], [], [], 30)[0], shown
        shown += os.read(terminal, 4096)
    os.write(terminal, b"Ada\n")
    assert finish(process).reply == "done"
    assert json.loads(model.said("tool")[0])["content"] == {"name": "Ada"}
    os.close(terminal)
    os.close(stdin)
