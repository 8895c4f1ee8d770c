import os
import shutil
import signal
import socket
import subprocess
import threading
import uuid
from collections import Counter

import pytest

from tests.cli.test_supervisor import FREEZING
from tests.support.batch import asked, batch, by_line, echo, jsonl, next_envelope, numbered, outcomes, start_batch
from tests.support.command import finish, wait_until
from tests.support.databases import sql
from tests.support.model import call, say

ADDRESS = os.environ.get("FLUE_TEST_TEMPORAL")
PROGRAM = os.environ.get("FLUE_TEST_TEMPORAL_CLI") or shutil.which("temporal")


class Cluster:
    """A task queue and a database of its own, on the real servers."""

    def __init__(self, project, db):
        self.project = project
        self.db = db
        self.flags = ("--temporal", ADDRESS, "--task-queue", f"test-{uuid.uuid4().hex}")

    def worker(self, *flags, path="agent.py", **options):
        arguments = ("worker", path, "--db", self.db, *self.flags, *flags)
        return self.project.start(*arguments, stderr=subprocess.DEVNULL, **options)

    def batch(self, text, *flags):
        return batch(self.project, text, *self.flags, *flags, timeout=180)

    def start_batch(self, text, *flags):
        return start_batch(self.project, text, *self.flags, *flags)

    def outcomes(self):
        return dict(sql(self.db, "SELECT outcome, count(*) FROM flue_submissions GROUP BY outcome"))


@pytest.fixture
def cluster(project, request):
    if not ADDRESS:
        pytest.skip("FLUE_TEST_TEMPORAL is not set; .ci/services/temporal.sh starts the server")
    project.tune("flue.batch.temporal", HEARTBEAT_SECONDS=1.5)
    yield Cluster(project, request.getfixturevalue("postgres"))
    project.close()


@pytest.fixture
def nowhere():
    """An address that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_a_killed_workers_lines_go_to_the_other(cluster, project, model):
    project.agent("""
        @agent
        def hello():
            return os.environ.get("WORKER")
    """)
    answered, held, both, killed = {"doomed": [], "survivor": []}, [], threading.Event(), threading.Event()

    def reply(request):
        worker = request["messages"][0]["content"]
        if worker == "doomed" and len(answered[worker]) >= 10:
            held.append(asked(request))
            killed.wait(120)
        else:
            answered[worker].append(asked(request))
            if all(answered.values()):
                both.set()
            both.wait(120)
        return say(asked(request), delay=0.05)

    model.script(reply)
    doomed, _ = (cluster.worker("--concurrency", "4", env={"WORKER": name}) for name in answered)
    project.write("in.jsonl", jsonl(*numbered(200)))
    with open(project.root / "out.jsonl", "wb") as out:
        process = project.start("batch", "agent.py", "--input", "in.jsonl", *cluster.flags, stdout=out)
    wait_until(lambda: len(held) == 4, 120)
    doomed.kill()
    doomed.wait()
    killed.set()

    run = finish(process, timeout=180)
    run.stdout = (project.root / "out.jsonl").read_text()
    assert (run.status, outcomes(run)) == (0, numbered(200))
    assert Counter(answered["doomed"] + answered["survivor"]) == Counter(numbered(200))
    assert set(held) <= set(answered["survivor"])
    assert cluster.outcomes() == {"completed": 200, "failed": 4}


def test_a_submitter_that_is_restarted_after_a_kill_repeats_nothing(cluster, model):
    restarted = threading.Event()
    model.script(lambda request: (asked(request) not in ("m2", "alone") or restarted.wait(120)) and say(asked(request)))
    text = jsonl(*({"message": message, "id": "c"} for message in numbered(4)), "alone")
    process = cluster.start_batch(text, "--key", "k")
    assert "no worker listens" in process.stderr.readline().decode()
    cluster.worker()
    first = next_envelope(process)
    wait_until(lambda: len(model.requests) == 3)
    process.kill()

    process = cluster.start_batch(text + jsonl("added"), "--key", "k")
    assert next_envelope(process)["message"] == "added"
    restarted.set()
    run = finish(process)
    assert (run.status, outcomes(run), by_line(run)[1]) == (0, [*numbered(4), "alone"], first)
    assert (len(model.requests), model.said("user")) == (6, numbered(4))


def test_a_signal_to_the_submitter_stops_its_lines_on_the_workers(cluster, model):
    model.script(say("late", delay=120), say("ok"))
    cluster.worker()
    process = cluster.start_batch(jsonl("a"), "--key", "k")
    wait_until(lambda: model.requests, 60)
    process.send_signal(signal.SIGINT)
    assert finish(process).envelope["outcome"] == "aborted"
    assert cluster.batch(jsonl("a"), "--key", "k").reply == "ok"
    assert cluster.outcomes() == {"aborted": 1, "completed": 1}


def test_a_worker_that_is_stopped_hands_its_lines_on(cluster, model):
    model.script(say("late", delay=120), say("ok"))
    worker = cluster.worker()
    process = cluster.start_batch(jsonl("a"))
    wait_until(lambda: model.requests, 60)
    worker.terminate()
    assert (worker.wait(30), worker.stdout.read()) == (130, b"")
    cluster.worker()
    assert (finish(process).reply, model.said("user")) == ("ok", ["a"])
    assert cluster.outcomes() == {"aborted": 1, "completed": 1}


def test_a_lines_limits_hold_across_workers(cluster, project, model):
    project.agent("@agent\ndef a(): use_tool(tool(lambda: 'ok', name='act'))")
    model.script(lambda request: call("act", delay=120 if len(model.requests) == 3 else 0))
    worker = cluster.worker()
    process = cluster.start_batch(jsonl("a"), "--max-turns", "4")
    wait_until(lambda: len(model.requests) == 3, 60)
    worker.terminate()
    worker.wait(30)
    cluster.worker()
    run = finish(process)
    run.error("limit_exceeded", "failed")
    assert run.envelope["usage"]["inputTokens"] == 400  # half of them in the first attempt
    assert len(model.requests) == 5  # one was cut off


def test_a_line_that_was_stored_is_never_reported_as_an_error(cluster, model):
    model.script(say("late", delay=120))
    worker = cluster.worker()
    process = cluster.start_batch(jsonl("a"))
    wait_until(lambda: model.requests, 60)
    worker.terminate()
    worker.wait(30)
    cluster.worker(env={"FLUE_MODEL": None})
    finish(process).error("model_not_found", "failed")


def test_a_blocking_async_tool_does_not_fail_its_neighbours(cluster, project, model):
    project.agent("""
        async def block() -> str:
            time.sleep(6)
            return "ok"

        @agent
        def a():
            use_tool(block)
    """)
    both = threading.Barrier(2, timeout=60)

    def reply(request):
        if request["messages"][-1]["role"] == "tool":
            return say("ok")
        both.wait()
        return call("block") if asked(request) == "block" else say("ok", delay=1)

    model.script(reply)
    cluster.worker()
    assert outcomes(cluster.batch(jsonl("block", "neighbour"))) == ["ok", "ok"]
    assert (cluster.outcomes(), len(model.requests)) == ({"completed": 2}, 3)


def test_an_edit_stops_a_keyed_batch_until_its_answers_are_accepted(cluster, project, model):
    model.script(echo())
    cluster.worker()
    assert cluster.batch(jsonl("a"), "--key", "k").reply == "a"
    project.write("agent.py", (project.root / "agent.py").read_text() + "# edited")
    refused = cluster.batch(jsonl("a", "b"), "--key", "k")
    assert "--keep-completed" in refused.error("invalid_request", "error")
    assert outcomes(cluster.batch(jsonl("a", "b"), "--key", "k", "--keep-completed")) == ["a", "b"]
    assert len(model.requests) == 2


def test_a_worker_runs_a_workflow_with_a_shared_resource(cluster, project):
    project.agent("""
        import itertools
        from typing import Annotated

        @workflow
        def flow(message, counter: Annotated[object, Resource(lambda: itertools.count(), scope="process")]):
            return str(next(counter))
    """)
    cluster.worker()
    assert sorted(outcomes(cluster.batch(jsonl("a", "b", "c")))) == ["0", "1", "2"]


def test_a_signal_ends_a_worker_whose_tool_keeps_the_gil(cluster, project):
    project.agent(FREEZING)
    worker = cluster.worker("--model", "flue/echo")
    cluster.start_batch(jsonl("/freeze {}"))
    wait_until((project.root / "frozen").exists, 60)
    worker.terminate()
    assert worker.wait(30) == 130


def test_a_worker_without_the_key_of_its_model_does_not_start(project, model, nowhere):
    flags = ("--temporal", nowhere, "--db", "shared.db", "--model", "groq/any")
    project.write("flue.config.toml", f'[providers.groq]\nbase_url = "{model.url}"\napi_key_env = "OWN_KEY"')
    run = project.flue("worker", "agent.py", *flags)
    assert (run.status, "OWN_KEY" in run.stderr) == (1, True)


def test_the_batchs_terms_reach_the_worker(cluster, project, model):
    project.write("in.jsonl", jsonl("a", "b"))
    schema = '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}'
    project.write("rules.txt", "the house rules")
    model.script(call(("finish", {"n": 1})), say("no result"))
    cluster.worker("--model", "flue/echo")
    terms = ("--model", "openai-compatible/other", "--schema", "-", "--attach-file", "rules.txt")
    flags = ("--input", "in.jsonl", "--max-turns", "1", "--concurrency", "1", "--db", cluster.db)
    run = cluster.batch(schema, *terms, *flags)
    assert (run.lines[0]["result"], run.lines[1]["error"]["type"]) == ({"n": 1}, "limit_exceeded")
    assert (model.requests[0]["model"], "the house rules" in str(model.requests[0])) == ("other", True)


def test_what_is_too_large_for_temporal_fails_only_its_line(cluster, model):
    large = "x" * 2**21
    model.script(lambda request: say(large if asked(request) == "grow" else asked(request)))
    cluster.worker()
    run = cluster.batch(jsonl(large, "grow", large[:2_000_000]))
    assert outcomes(run) == ["invalid_request", "limit_exceeded", large[:2_000_000]]
    assert "flue show" in by_line(run)[2]["error"]["message"]


def test_a_worker_with_another_agent_or_another_store_is_noticed(cluster, project, model):
    model.script(echo())
    project.agent("@agent\ndef first(): ...\n@agent\ndef second(): ...")
    cluster.worker("--name", "first")
    assert "'first'" in cluster.batch(jsonl("a"), "--name", "second").error("agent_not_found")
    assert "other.db" in cluster.batch(jsonl("a"), "--name", "first", "--db", "other.db").error("store_unavailable")


@pytest.mark.parametrize(
    "flags",
    [
        ("--max-cost", "1"),
        ("--no-store",),
        ("--approval", "deny"),
        ("--allow-tool", "a"),
        ("--deny-tool", "a"),
        ("--audit", "a"),
        ("--record", "a"),
        ("--replay", "a"),
    ],
    ids=lambda flags: flags[0],
)
def test_a_flag_that_cannot_hold_across_workers_is_refused(project, nowhere, flags):
    assert flags[0] in batch(project, jsonl("a"), "--temporal", nowhere, *flags).error("usage_error")


@pytest.mark.skipif(not PROGRAM, reason="temporal is not on PATH; .ci/services/temporal.sh installs it")
def test_a_server_without_standalone_activities_is_refused_before_any_line(project):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    address = f"127.0.0.1:{port}"
    start = [PROGRAM, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    describe = [PROGRAM, "operator", "namespace", "describe", "--address", address, "--namespace", "default"]
    with subprocess.Popen([*start, "--dynamic-config-value", "activity.enableStandalone=false"]) as server:
        try:
            wait_until(lambda: subprocess.run(describe, capture_output=True, check=False).returncode == 0, 60)
            run = batch(project, jsonl("a", "b"), "--temporal", address)
            worker = project.flue("worker", "agent.py", "--temporal", address, "--db", "shared.db")
        finally:
            server.kill()
    assert "server 1.32 or later" in run.error("store_unavailable", "error")
    assert (worker.status, "server 1.32 or later" in worker.stderr) == (1, True)


def test_a_namespace_that_does_not_exist_is_named(cluster, project):
    run = batch(project, jsonl("a"), *cluster.flags, env={"TEMPORAL_NAMESPACE": "misspelt"})
    assert "misspelt" in run.error("store_unavailable", "error")


def test_a_server_that_does_not_answer_is_named(project, nowhere):
    assert nowhere in batch(project, jsonl("a"), "--temporal", nowhere).error("store_unavailable")


def test_a_worker_needs_a_store_that_others_can_share(project, nowhere):
    run = project.flue("worker", "agent.py", "--temporal", nowhere)
    assert (run.status, "PostgreSQL" in run.stderr) == (1, True)
