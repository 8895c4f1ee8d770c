"""Pending approvals, workflows and shared resources in a batch."""

import threading
import time

import pytest

from tests.store.test_outages import set_down
from tests.support.batch import PRICED, asked, batch, by_line, jsonl, numbered, outcomes, start_batch
from tests.support.command import finish, wait_until
from tests.support.model import call, say

REFUNDS = """
    @tool(approval=True)
    def refund() -> str:
        return "refunded"

    @agent
    def shop():
        use_tool(refund)
"""
LINES = jsonl({"message": "refund", "id": "c"}, {"message": "thanks", "id": "c"}, "other")


@pytest.fixture
def shop(project, model):
    project.agent(REFUNDS)
    model.script(lambda request: call("refund") if request["messages"][-1]["content"] == "refund" else say("ok"))


@pytest.mark.parametrize("flags", [(), ("--key", "k")], ids=["no key", "key"])
def test_a_pending_line_holds_up_only_its_own_conversation(project, shop, flags):
    run = batch(project, LINES, *flags)
    assert outcomes(run) == ["approval_unavailable", "invalid_request", "ok"]
    assert by_line(run)[1]["pending"][0]["tool"] == "refund"
    assert by_line(run)[2]["error"]["details"] == {"waitsForLine": 1}
    assert "1 waiting for approval" in run.stderr.splitlines()[-1]


def test_a_repeat_prints_the_pending_call_again(project, model, shop):
    first = batch(project, LINES, "--key", "k")
    again = batch(project, LINES, "--key", "k")
    assert (by_line(again)[1]["pending"], len(model.requests)) == (by_line(first)[1]["pending"], 2)


def test_the_batch_goes_on_after_an_approval(project, model, shop):
    batch(project, LINES, "--key", "k")
    assert project.flue("run", "agent.py", "--id", "c", "--approve", "all").status == 0
    assert outcomes(batch(project, LINES, "--key", "k")) == ["ok"] * 3
    assert (model.said("user"), model.said("tool")) == (["refund", "thanks"], ["refunded"])


def test_a_resource_of_the_process_serves_every_line(project):
    project.agent("""
        from typing import Annotated

        def ledger():
            print("opened")
            yield "shared"
            print("closed")

        @workflow
        def flow(message, value: Annotated[str, Resource(ledger, scope="process")]):
            return value
    """)
    run = batch(project, jsonl(*numbered(5)), "--quiet")
    assert (outcomes(run), run.stderr.split()) == (["shared"] * 5, ["opened", "closed"])


def test_a_shared_mcp_server_serves_every_line(project):
    project.write(
        "server.py",
        """
        import json, os, sys

        RESULTS = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                           "serverInfo": {"name": "s", "version": "1"}},
            "tools/list": {"tools": [{"name": "pid", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
        }
        for request in map(json.loads, sys.stdin):
            if "id" in request:
                known = RESULTS.get(request["method"])
                answer = {"result": known} if known else {"error": {"code": -32601, "message": "unknown"}}
                print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
        """,
    )
    project.agent("@agent\ndef a(): use_mcp_connection('s', command=[sys.executable, 'server.py'], shared=True)")
    run = batch(project, jsonl(*["/mcp__s__pid {}"] * 4), "--model", "flue/echo", "--concurrency", "2")
    assert [reply.isdigit() for reply in set(outcomes(run))] == [True]


def test_max_cost_covers_nested_runs(project, model):
    project.write("flue.config.toml", PRICED)
    project.agent("""
        import flue

        @workflow
        async def flow(message):
            await asyncio.gather(*(flue.arun(lambda: None, f"{message} {number}") for number in range(3)))
            return "ok"
    """)
    run = batch(project, jsonl(*numbered(6)), "--max-cost", "0.05")
    assert (len(model.requests), "limit_exceeded" in outcomes(run)) == (5, True)


def test_max_cost_does_not_serialize_a_workflow_that_calls_no_model(project):
    project.agent("""
        together = asyncio.Barrier(4)

        @workflow
        async def flow(message):
            await together.wait()
            return message
    """)
    assert outcomes(batch(project, jsonl(*numbered(4)), "--max-cost", "1", "--timeout", "10")) == numbered(4)


def test_the_closing_line_counts_failed_tool_calls(project, model):
    model.script(lambda request: call("missing") if request["messages"][-1]["role"] == "user" else say("ok"))
    assert "2 tool errors" in batch(project, jsonl("a", "b")).stderr.splitlines()[-1]


def test_no_line_reader_or_ci_runner_can_misread_an_envelope(project):
    text = "a\u2028b ##[error]c"
    run = batch(project, jsonl({"message": text, "meta": text}), "--model", "flue/echo")
    assert (run.reply, run.envelope["meta"]) == (text, text)
    assert ("\u2028" in run.stdout, "##[" in run.stdout) == (False, False)


def test_a_batch_waits_out_an_outage_of_postgresql(project, model, postgres):
    is_down = threading.Event()
    model.script(lambda request: is_down.wait(60) and say(asked(request)))
    process = start_batch(project, jsonl(*numbered(6)), "--db", postgres, "--key", "k", "--concurrency", "3")
    wait_until(lambda: len(model.requests) == 3)
    set_down(postgres, True)
    is_down.set()
    time.sleep(4)
    set_down(postgres, False)
    run = finish(process)
    assert (outcomes(run), len(model.requests)) == (numbered(6), 6)
    assert "to come back" in run.stderr
