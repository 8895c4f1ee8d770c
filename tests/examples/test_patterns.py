"""The examples of agents that compose, and the types that checkers infer in them."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import flue
from examples import guardrails, handoff, orders, release_notes
from flue.testing import call
from tests.support import model as http
from tests.support.command import REPOSITORY
from tests.support.library import failure, tool_results

PATTERNS = [f"examples/{name}.py" for name in ("guardrails", "handoff", "orders", "refunds", "release_notes")]


def test_a_handoff_changes_the_instructions_and_the_tools(script):
    script.add(call("hand_over", to="billing"), call("find_invoices", month="2027-01"), "You were.")
    assert flue.run(handoff.desk, "I was charged twice.").message == "You were."
    assert [len(request.tools) for request in script.requests] == [1, 2, 2]


def test_release_notes_are_drafted_edited_and_published(script, in_project):
    script.add("One.", "Two.", call("finish", title="v2", body="Both."))
    done = flue.run(release_notes.release_notes, "For users.", data={"changes": ["a", "b"]})
    assert done.result == release_notes.Notes("v2", "Both.")
    assert (in_project.root / "RELEASE.md").read_text() == "# v2\n\nBoth.\n"


def test_the_input_guardrail_stops_the_run(script):
    script.add(call("finish", on_topic=False))
    assert failure(guardrails.office, "Write a poem.").type == "stopped"


def test_the_tool_and_output_guardrails_send_the_model_back(script):
    script.add(call("finish", on_topic=True), call("send_mail", to="x@elsewhere.test", text="hi"))
    script.add("Call 030 1234 5678.", "Ask the desk.")
    assert flue.run(guardrails.office, "Mail it.").message == "Ask the desk."
    assert "only to one address" in tool_results(script)[0]


def test_the_support_agent_uses_its_database_and_its_client(script, model, monkeypatch):
    with closing(sqlite3.connect("orders.db")) as db:
        db.executescript("CREATE TABLE orders (id, parcel); INSERT INTO orders VALUES (7, 'P/1')")
    monkeypatch.setenv("CARRIER_URL", model.url)
    model.script(http.Reply(body=b"in the van"))
    script.add(call("find_parcel", order=7), call("track", parcel="P/1"), "On its way.")
    flue.run(orders.orders, "Where is order 7?")
    assert (tool_results(script), model.paths) == (["P/1", "in the van"], ["/v1/parcels/P%2F1"])


def test_a_large_refund_waits_for_a_person(shell, model):
    model.script(http.call(("refund", {"order": 12, "euros": 500})), http.say("Refunded."))
    waiting = shell('flue run agents/refunds.py --id order-12 -m "Refund 500 euros." --json').envelope
    assert (len(waiting["pending"]), "data" in waiting) == (1, False)
    done = shell("flue run agents/refunds.py --id order-12 --approve all --json").envelope
    assert done["data"] == {"refunds": [{"order": 12, "euros": 500}]}


INFERRED = """
from typing import assert_type

import flue
from examples.release_notes import Notes, release_notes, writer

assert_type(flue.run(writer, "hi", result=Notes).result, Notes)
assert_type(flue.run(writer, "hi", result=list[int]).result, list[int])
assert_type(flue.run(release_notes, "hi").result, Notes)
assert_type(flue.Runner().run(writer, "hi", result=int).result, int)
assert_type(flue.use_persistent_state("notes", Notes("", ""))[0], Notes)


async def main() -> None:
    async with flue.stream(writer, "hi", result=Notes) as run:
        async for event in run:
            assert_type(event.type, str)
    assert_type(run.result.result, Notes)
"""


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_type_checkers_infer_the_right_types(checker, tmp_path):
    if not os.environ.get("FLUE_TEST_TYPE_CHECKERS"):
        pytest.skip("slow, and pyright needs Node.js: set FLUE_TEST_TYPE_CHECKERS=1")
    (inferred := tmp_path / "inferred.py").write_text(INFERRED)
    flags = {"mypy": ["--strict", "--explicit-package-bases"], "pyright": ["--pythonpath", sys.executable]}[checker]
    env = os.environ | {"PYTHONPATH": str(REPOSITORY), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", checker, *flags, *PATTERNS, inferred]
    done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
