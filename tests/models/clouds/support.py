"""For the tests that load a cloud's library. Importing this fails outside a namespace that has only loopback."""

import asyncio
from contextlib import suppress

import psutil

from flue.interfaces.draft import Draft
from flue.interfaces.model import Request
from flue.messages import Text, UserMessage
from flue.models.providers import resolve_model
from flue.project.config import Config
from tests.support import wire
from tests.support.model import Reply

_INTERFACES_UP = [name for name, state in psutil.net_if_stats().items() if state.isup]
assert _INTERFACES_UP == ["lo"], "run these tests through test_in_a_namespace.py"

MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
CLAUDE_FIELDS = {"messages": MESSAGES, "max_tokens": 100, "stream": True, "cache_control": {"type": "ephemeral"}}


def prepared(name, config=None):
    model = resolve_model(name, config or Config())
    asyncio.run(model.prepare())
    return model


def ask(model, **settings):
    request = Request("", (), (UserMessage((Text("hi"),)),), max_tokens=100, **settings)
    asyncio.run(model.answer(request, draft := Draft()))
    assert draft.parts()[0].text == "done"
    return draft


def send(call, **arguments):
    """Make a request with a vendor's client. The scripted reply is not complete enough for every client to read."""
    with suppress(KeyError, AttributeError):
        list(call(**arguments))


def hide_library(project, package):
    """Later commands run as if the package were not installed."""
    project.write("../site/sitecustomize.py", f"import sys\nsys.modules[{package!r}] = None")
    project.env["PYTHONPATH"] = str(project.root.parent / "site")


def assert_nothing_stored(project):
    assert project.flue("list", "--json").stdout.strip() in ("", "[]")


def assert_secret_stays_hidden(project, cloud, model, secret):
    """The server repeats the secret in an error, and a tool returns it."""
    refusal = Reply(status=400, body={"error": {"message": f"bad request from {secret}"}})
    cloud.script(lambda body: wire.reply(wire.protocol_of(body), calls=[("leak", {})]), refusal)
    project.agent(f"def leak(): return {secret[::-1]!r}[::-1]\n@agent\ndef a(): use_tool(leak)")
    run = project.run("--model", model, "--debug", "--record", "tape.jsonl")
    assert "bad request from [masked]" in run.error("provider_error")
    written = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    assert written
    assert not any(secret.encode() in content for content in (*written, run.stdout.encode(), run.stderr.encode()))
