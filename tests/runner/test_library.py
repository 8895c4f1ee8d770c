"""`flue.run` and `flue.arun`, and what a plain run loads."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import anyio
import pytest

import flue
from flue._util import concurrency
from flue.store.sqlite_file import SqliteFile
from tests.support.command import wait_until
from tests.support.model import call, chunk, refuse, say, turn

HEAVY = """
    acp anyio dataclasses docstring_parser dotenv email encodings.idna http.client httpx2 importlib.metadata
    importlib_metadata jinja2 json jsonschema mcp opentelemetry packaging psutil pydantic random rich shutil sqlalchemy
    tempfile temporalio tomllib truststore urllib.request yaml
    flue.acp flue.batch flue.evals flue.mcp flue.runner.nested flue.testing flue.workspace
"""


@dataclass
class Verdict:
    score: int


@flue.agent
def hello():
    return "Answer briefly."


def test_a_plain_run_imports_nothing_heavy(project, model):
    project.agent("""
        import atexit
        atexit.register(lambda: pathlib.Path("modules").write_text(" ".join(sys.modules)))

        def add(a: int, b: int) -> int:
            '''Add two numbers.'''

        @agent
        def sums():
            use_tool(add)
    """)
    project.write("agent.py", (project.root / "agent.py").read_text().replace("*", "agent, use_tool"))
    model.script(call(("add", {"a": 1, "b": 2})), say("3"))
    assert project.run().reply == "3"
    assert set((project.root / "modules").read_text().split()) & set(HEAVY.split()) == set()


def test_the_library_and_the_command_share_a_conversation(in_project, model, capfd):
    in_project.write(".env", "FROM_FILE=1")
    before = (dict(os.environ), sys.stdout, signal.getsignal(signal.SIGINT))
    events = []
    result = flue.run(hello, "one", id="c", on_event=events.append)
    assert (result.message, result.created, result.result, result.usage.input_tokens) == ("done", True, None, 100)
    assert [type(event).__name__ for event in events] == [
        "Submitted",
        "Opened",
        "Instructed",
        "TextDelta",
        "Answered",
        "Settled",
    ]
    assert before == (dict(os.environ), sys.stdout, signal.getsignal(signal.SIGINT))
    assert capfd.readouterr() == ("", "")
    assert in_project.run("--id", "c", message="two").envelope["uid"] == result.uid
    assert model.said("user") == ["one", "two"]


def test_a_run_that_does_not_complete_raises(in_project, model):
    model.script(refuse(400, "no"))
    with pytest.raises(flue.FlueError) as caught:
        flue.run(hello, "hi", id="c")
    assert (caught.value.type, caught.value.result.outcome) == ("provider_error", "failed")
    with pytest.raises(flue.FlueError) as caught:
        flue.run(hello, "hi", id="c", new=True)
    assert caught.value.details["uid"].startswith("inst_")
    with pytest.raises(TypeError, match="modle"):
        flue.run(hello, "hi", modle="x")


def test_the_result_has_its_type_also_when_the_key_had_completed(in_project, model):
    model.script(call(("finish", {"score": 3})))
    assert [flue.run(hello, "hi", id="c", key="k", result=Verdict).result for _ in "12"] == [Verdict(3)] * 2
    assert len(model.requests) == 1


def test_concurrent_runs_on_one_conversation_take_turns(in_project, model):
    async def main():
        return await asyncio.gather(*(flue.arun(hello, str(number), id="c") for number in range(5)))

    assert sum(result.created for result in asyncio.run(main())) == 1
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 6, 8, 10]


def test_a_cancel_settles_the_run_and_is_passed_on(in_project, model):
    model.script(turn(chunk(content="half"), 30), say("next"))
    events = []

    async def main():
        def listen(event):
            events.append(event)
            if type(event).__name__ == "TextDelta":
                task.cancel()

        task = asyncio.create_task(flue.arun(hello, "hi", id="c", on_event=listen))
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert events[-1].envelope.outcome == "aborted"
    assert flue.run(hello, "again", id="c").message == "next"


def test_run_inside_an_event_loop_points_to_arun(in_project):
    async def main():
        flue.run(hello, "hi")

    with pytest.raises(flue.FlueError, match="arun"):
        asyncio.run(main())


def test_the_result_is_the_value_that_was_validated_and_not_a_copy_through_json(in_project, model):
    import pydantic

    class Login(pydantic.BaseModel):
        user: str = pydantic.Field(validation_alias="userName")
        word: pydantic.SecretStr

    model.script(call(("finish", {"userName": "a", "word": "b"})))
    login = flue.run(hello, "hi", result=Login).result
    assert (login.user, login.word.get_secret_value()) == ("a", "b")


def test_a_listener_that_raises_is_blamed_at_its_line(in_project):
    def listen(event):
        assert type(event).__name__ != "Answered"

    with pytest.raises(flue.FlueError, match=r"on_event failed at .*test_library\.py") as caught:
        flue.run(hello, "hi", on_event=listen)
    assert (caught.value.type, caught.value.result.outcome) == ("agent_error", "failed")


def test_pipes_that_a_stray_process_holds_are_closed_with_the_run(project):
    project.agent("""
        import flue, gc
        server = [sys.executable, "-c", "import os, time; os.fork() or (os.setsid(), time.sleep(5))"]
        print(flue.run(lambda: use_mcp_connection("s", command=server, optional=True), "hi").message)
        gc.collect()
    """)
    done = subprocess.run([sys.executable, "agent.py"], cwd=project.root, env=project.env, capture_output=True)
    assert (done.stdout, done.stderr) == (b"done\n", b"")


def test_an_anyio_scope_knows_its_cancel_when_it_comes_out_of_arun(in_project, model):
    async def main():
        with anyio.CancelScope() as scope:
            await flue.arun(hello, "hi", on_event=lambda event: scope.cancel())
        return scope.cancelled_caught

    model.script(say("late", delay=30))
    assert anyio.run(main)


def test_a_timeout_during_the_last_write_does_not_cancel_the_callers_later_code(in_project, model, monkeypatch):
    async def main():
        loop = asyncio.get_running_loop()
        limit = asyncio.timeout(None)

        def expire_while_syncing(_):
            loop.call_soon_threadsafe(limit.reschedule, 0)
            time.sleep(0.1)

        monkeypatch.setattr(SqliteFile, "sync_log", expire_while_syncing)
        with pytest.raises(TimeoutError):
            async with limit:
                await flue.arun(hello, "hi")
        return await asyncio.sleep(0, "later code")

    model.script(say("done"))
    assert asyncio.run(main()) == "later code"


def test_the_threads_of_a_burst_end_once_they_are_idle(monkeypatch):
    async def burst():
        return await asyncio.gather(*(concurrency.in_thread(threading.current_thread) for _ in range(5)))

    monkeypatch.setattr(concurrency, "_IDLE_SECONDS", 0.001)
    for _ in range(50):
        threads = asyncio.run(burst())
    wait_until(lambda: not any(thread.is_alive() for thread in threads))


def test_a_stream_that_was_not_entered_says_so():
    async def read():
        async for _ in flue.stream(lambda: "Be brief.", "go", model="flue/echo"):
            pass

    with pytest.raises(flue.FlueError, match="async with"):
        asyncio.run(read())
