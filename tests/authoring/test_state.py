"""State that threads, steps, background tasks and subagents write, and how it is stored."""

import asyncio
import itertools
import sqlite3
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flue
from flue import ToolContext, use_agent_finish, use_agent_start, use_persistent_state, use_subagent, use_tool
from flue._util.text import to_json
from flue.events import Changed, Changes
from flue.runtime.values import Values
from flue.testing import call


@pytest.fixture
def state_after(in_project, flue_model):
    """Calls the tools that `tools_of(add)` gives, a turn each, and gives the state as a later run finds it."""

    def state_after(tools_of):
        def keeper():
            items, set_items = use_persistent_state("items", [])
            for tool in tools_of(lambda make: set_items(lambda old: [*old, make()])):
                use_tool(tool)
            return repr(items)

        flue_model.add(*(call(tool.__name__) for tool in tools_of(None)), "done", "again")
        for _ in range(2):
            flue.run(keeper, "go", id="c", db="state.db")
        return flue_model.requests[-1].instructions

    return state_after


def test_writes_of_a_tools_threads_keep_their_place_among_its_own(state_after):
    def tools_of(add):
        def work():
            add(lambda: "before")
            with ThreadPoolExecutor(1) as pool:
                pool.submit(add, lambda: "pool").result()
            add(lambda: "after")

        return [work]

    assert state_after(tools_of) == "['before', 'pool', 'after']"


def test_a_threads_write_does_not_go_down_with_a_step_that_fails_meanwhile(state_after):
    def tools_of(add):
        def fail():
            with ThreadPoolExecutor(1) as pool:
                pool.submit(add, lambda: "thread").result()
            add(lambda: "step")
            raise OSError

        def work(context: ToolContext):
            context.step("fail", fail)

        return [work]

    assert state_after(tools_of) == "['thread']"


def test_an_updater_runs_once_where_no_other_call_writes(state_after):
    numbers = itertools.count()

    def tools_of(add):
        def work(context: ToolContext):
            context.step("outer", lambda: context.step("inner", lambda: add(numbers.__next__)))

        return [work]

    assert state_after(tools_of) == "[0]"


def test_a_write_of_a_task_that_outlives_its_tool_is_kept(state_after):
    go_on, tasks = asyncio.Event(), []

    def tools_of(add):
        async def later():
            await go_on.wait()
            add(lambda: "late")

        async def start():
            tasks.append(asyncio.create_task(later()))

        async def collect():
            go_on.set()
            await tasks[0]

        return [start, collect]

    assert state_after(tools_of) == "['late']"


def test_a_subagent_sees_what_its_callbacks_write(in_project, flue_model):
    def worker():
        status, set_status = use_persistent_state("status", "new")
        use_agent_start(lambda: set_status("started"))
        use_tool(flue.tool(lambda: set_status("written"), name="write"))
        use_agent_finish(lambda: status == "written" and (set_status("checked") or "Check it."))
        return status

    def lead():
        use_subagent(worker)
        return use_persistent_state("status", "new")[0]

    flue_model.add(call("task", agent="worker", prompt="go"), call("write"), "first", "second", "done")
    flue.run(lead, "go")
    assert " ".join(request.instructions for request in flue_model.requests) == "new started written checked checked"


def test_a_growing_value_is_not_stored_again_and_again(state_after):
    def tools_of(add):
        def work():
            add(lambda: "x" * 1000)

        return [work]

    for _ in range(20):
        last = state_after(tools_of)
    with closing(sqlite3.connect("state.db")) as store:
        stored = "".join(body for (body,) in store.execute("SELECT body FROM flue_records"))
    assert (last.count("x" * 1000), stored.count("x" * 1000)) == (20, 40)  # as state, and in the instructions


ITEMS = st.sampled_from([0, 1, 10, True, 1.0, "", ",", [], [1], {}])
VALUES = ITEMS | st.lists(ITEMS, max_size=3) | st.dictionaries(st.sampled_from("abc"), ITEMS)


@given(st.lists(VALUES))
def test_shortened_records_fold_to_the_very_values_that_were_written(values):
    fold = Values()
    for value in values:
        fold.apply(fold.shortened(Changed(Changes({"it": value}))))
        assert to_json(fold.state["it"]) == to_json(value)


def test_a_default_whose_type_cannot_be_rebuilt_gives_plain_json(script):
    def agent():
        return repr(flue.use_persistent_state("groups", defaultdict(list, a=[1]))[0])

    script.add("done")
    flue.run(agent, "go")
    assert script.requests[0].instructions == "{'a': [1]}"
