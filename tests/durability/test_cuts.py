"""Cuts the log of a generated run after every record, and recovers from there. FLUE_TEST_EXAMPLES asks for more."""

import asyncio
import itertools
import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import flue
from flue.events import Answered, Compacted, Settled, StepFinished, Submitted, ToolFinished
from flue.messages import AssistantMessage, Tokens, ToolResult
from flue.models.failures import ProviderError
from flue.project.config import Project
from flue.runtime.options import RunInput, RunOptions
from flue.store.opening import NO_STORE, open_store
from flue.store.store import Store
from tests.support.model import history_fault

TOOLS = ["write", "read", "fail", "ship", "task", "ask", "missing"]
OVERFLOW = "overflow"
plans = st.lists(st.lists(st.sampled_from(TOOLS), min_size=1, max_size=3) | st.just(OVERFLOW), max_size=4)
_ids = itertools.count()


class MortalStore(Store):
    """Takes so many records and no more, as if the process had died after the last."""

    left = None

    async def append(self, conversation, record, also=None):
        if self.left == 0:
            raise flue.FlueError("store_unavailable", "dead")
        await super().append(conversation, record, also)
        self.left = self.left and self.left - 1


class World(flue.Model):
    """A model that follows a plan and is strict about history, its agent, and what the tools have really done."""

    def __init__(self, plan, typed):
        self.plan, self.typed, self.log, self.ran, self.faults = plan, typed, [], Counter(), []
        self.overflowed = set()
        self.agent = flue.agent(name="main")(lambda: self.render())

    def render(self):
        counted, set_counted = flue.use_persistent_state("counted", [])
        sent_back, set_sent_back = flue.use_persistent_state("sent_back", False)
        note = flue.use_data_writer("notes")

        def effect(name):
            if name in self.finished():
                self.faults.append(f"{name} ran after it had finished")
            self.ran[name] += 1

        def count(context):
            set_counted(lambda old: [*old, context.call_id])
            note(context.call_id)

        async def write(context: flue.ToolContext):
            effect(context.call_id)
            count(context)
            await asyncio.sleep(0)

        async def fail(context: flue.ToolContext):
            await write(context)
            raise ValueError("as planned")

        async def ask(context: flue.ToolContext):
            await write(context)
            return await context.prompt("aside")

        async def ship(context: flue.ToolContext):
            async def stage(name):
                effect(f"{context.call_id}/{name}")
                if name == "pay":
                    count(context)

            for name in ("pack", "pay"):
                await context.step(name, lambda name=name: stage(name))

        async def read(context: flue.ToolContext):
            await write(context)

        def helper():
            """Helps."""
            flue.use_tool(write)
            return "helper"

        async def send_back():
            set_sent_back(True)
            return None if sent_back else "once more"

        for function in (write, fail, ask, flue.tool(durable=True)(ship), flue.tool(read_only=True)(read)):
            flue.use_tool(function)
        flue.use_subagent(helper)
        flue.use_agent_finish(send_back)
        if self.typed:
            flue.use_result(int)
        return json.dumps(counted)

    async def answer(self, request, draft):
        if fault := history_fault([as_chat(message) for message in request.messages]):
            self.faults.append(fault)
        draft.tokens = Tokens(10, 1)
        if request.instructions == "helper" and len(request.messages) == 1:
            draft.call(0, f"id{next(_ids)}", "write")
        elif not request.instructions.startswith("["):
            draft.text("a helper's reply, an aside or a summary")
        else:
            if json.loads(request.instructions) != self.counted():
                self.faults.append(f"the state is {request.instructions}, after the results {self.counted()}")
            self.take_turn(request, draft)

    def take_turn(self, request, draft):
        turns = sum(isinstance(item, Answered) and item.stop == "end" and not item.parent for item in self.log)
        steps = [step for step in self.plan if step != OVERFLOW]
        before = [index - self.plan[:index].count(OVERFLOW) for index, step in enumerate(self.plan) if step == OVERFLOW]
        uncompacted = len(request.messages) > 3 and not isinstance(self.log[-1], Compacted)
        if turns in before and turns not in self.overflowed and uncompacted:
            self.overflowed.add(turns)
            raise ProviderError("too long", "overflow")
        for slot, name in enumerate(steps[turns] if turns < len(steps) else ()):
            draft.call(slot, f"id{next(_ids)}", name, '{"agent": "helper", "prompt": "go"}' if name == "task" else "")
        if turns > len(steps) and self.typed:  # so that it needs one reminder
            draft.call(0, f"id{next(_ids)}", "finish", '{"value": 7}')
        elif turns >= len(steps):
            draft.text("done")

    def results(self):
        return [record for record in self.log if isinstance(record, ToolFinished)]

    def finished(self):
        steps = [f"{record.call_id}/{record.name}" for record in self.log if isinstance(record, StepFinished)]
        return steps + [record.result.call_id for record in self.results()]

    def counted(self):
        counting = [item for item in self.results() if item.result.name not in ("task", "missing", "finish")]
        return [record.result.call_id for record in counting if not record.interrupted]


def as_chat(message):
    if isinstance(message, ToolResult):
        return {"role": "tool", "tool_call_id": message.call_id, "content": message.text}
    if isinstance(message, AssistantMessage):
        calls = [{"id": call.id, "function": {"arguments": call.arguments or "{}"}} for call in message.calls]
        return {"role": "assistant", "content": message.text or None, "tool_calls": calls}
    return {"role": "user", "content": message.text}


async def live(store, plan, typed, keyed, cuts):
    """One conversation, whose runs die after these numbers of records. False if the first got to its end."""
    world, id = World(plan, typed), f"c{next(_ids)}"
    runner = flue.Runner(project=Project(Path()))

    def listen(event):
        if isinstance(event, flue.events.Record) and not isinstance(event, Settled):
            world.log.append(event)

    for number, store.left in enumerate([*cuts, None]):
        job = RunInput(message="go" if keyed else f"message {number}", id=id, key="k" if keyed else None, new=keyed)
        world.overflowed.clear()
        envelope = await runner.submit(world.agent, job, RunOptions(model=world), listen, store)
        assert envelope.outcome == "completed" or envelope.error.message == "dead", envelope
        if envelope.outcome == "completed" and number == 0:
            return False

    log = await store.records(conversation := await store.find("main", id))
    assert (envelope.outcome, world.faults) == ("completed", [])
    assert envelope.result == 7 if typed else envelope.message == "done"
    stored = [(record.type, record.at) for record in log if not isinstance(record, Settled)]
    assert stored == [(record.type, record.at) for record in world.log]
    assert all(times == 1 for name, times in world.ran.items() if "/" not in name)
    assert len(set(world.finished())) == len(world.finished())
    asked = {call.id for item in log if isinstance(item, Answered) and not item.parent for call in item.message.calls}
    assert asked <= set(world.finished())
    assert not any(record.interrupted and record.result.name == "ship" for record in world.results())
    if keyed:
        assert sum(isinstance(record, Submitted) and bool(record.message) for record in log) == 1
        assert envelope.data.get("notes", []) == world.counted()

    marks = [record for record in log if isinstance(record, Submitted | Settled)]
    settled = [(record.envelope.submission_id, record.envelope.outcome) for record in marks[1::2]]
    assert [record.submission_id for record in marks[::2]] == [id for id, _ in settled]
    table = "SELECT id, outcome FROM flue_submissions WHERE uid = :uid ORDER BY seq"
    assert await store.query(table, {"uid": conversation.uid}) == settled
    assert {record.envelope.error.type for record in marks[1::2] if record.envelope.error} <= {"submission_interrupted"}
    return True


def cut_everywhere(db, plan, typed, keyed, later_cuts):
    async def main():
        async with open_store(Project(Path()), db) as opened:
            store, cut = MortalStore(opened.database), 0
            while await live(store, plan, typed, keyed, [cut, *later_cuts]):
                cut += 1
            return cut

    return asyncio.run(main())


EVERYTHING = [["write", "ship", "fail"], ["read", "task", "read"], OVERFLOW, ["ask", "missing"]]


@pytest.mark.slow
@given(plans, st.booleans(), st.booleans(), st.lists(st.integers(0, 12), max_size=2))
@example(EVERYTHING, True, True, [])
@example(EVERYTHING, False, False, [3])
@settings(max_examples=int(os.environ.get("FLUE_TEST_EXAMPLES", 12)), suppress_health_check=[HealthCheck.too_slow])
def test_a_run_recovers_from_every_cut_and_from_cuts_in_its_recovery(plan, typed, keyed, later_cuts):
    assert cut_everywhere(NO_STORE, plan, typed, keyed, later_cuts) > 2


def test_every_cut_is_recovered_from_in_a_real_store(store):
    assert cut_everywhere(store, EVERYTHING, typed=False, keyed=True, later_cuts=[]) > 25


class Shop(flue.Model):
    """A workflow whose nested runs, and their subagents, make calls that need approval."""

    def __init__(self, orders):
        self.ran, self.asked, self.stored_turns = Counter(), Counter(), set()

        @flue.tool(approval=lambda amount: amount > 100)
        async def refund(amount: int, context: flue.ToolContext):
            self.ran[context.call_id] += 1

        def clerk():
            """Pays."""
            flue.use_tool(refund)
            return "clerk"

        def desk():
            flue.use_subagent(clerk)
            return "desk"

        async def publish():
            self.ran["publish/step"] += 1

        @flue.workflow
        async def shop(message: str, context: flue.ToolContext):
            runs = [
                flue.arun(desk if delegated else clerk, f"{n} {amount}") for n, (amount, delegated) in enumerate(orders)
            ]
            replies = [run.message for run in await asyncio.gather(*runs)]
            await context.step("publish", publish)
            return replies

        self.workflow = shop

    async def answer(self, request, draft):
        assert not history_fault([as_chat(message) for message in request.messages])
        order = request.messages[0].text
        turn = f"{request.instructions}-{order.replace(' ', '-')}-{len(request.messages)}"
        assert turn not in self.stored_turns, "a stored turn was paid for again"
        if len(request.messages) > 1:
            draft.text(order)
        elif request.instructions == "desk":
            draft.call(0, turn, "task", json.dumps({"agent": "clerk", "prompt": order}))
        else:
            draft.call(0, turn, "refund", json.dumps({"amount": int(order.split()[1])}))


async def shop_survives(store, orders, cut):
    """Dies once after `cut` records, and approves what is pending. False if it got to its end before the cut."""
    shop, id, approve, died = Shop(orders), f"c{next(_ids)}", (), False
    runner = flue.Runner(project=Project(Path()))
    approved = set()

    def listen(event):
        if isinstance(event, Answered):
            shop.stored_turns.update(call.id for call in event.message.calls)

    store.left = cut
    for _ in range(4 + len(orders)):
        job = RunInput(message="go", id=id, key="k", approve=approve)
        envelope = await runner.submit(shop.workflow, job, RunOptions(model=shop), listen, store)
        if not envelope.error:
            break
        if envelope.error.message == "dead" or store.left == 0:
            died, store.left, approve = True, None, ()
        else:
            assert envelope.error.type == "approval_unavailable", envelope
            approve = ("all",)
            approved |= {call.call_id for call in envelope.pending}
        assert all(int(name.split("-")[2]) <= 100 or name in approved for name in shop.ran if "/" not in name)

    assert envelope.result == [f"{n} {amount}" for n, (amount, _) in enumerate(orders)], envelope
    assert all(times == 1 for name, times in shop.ran.items() if "/" not in name)
    assert died or len(shop.ran) == len(orders) + 1
    return died


@given(st.lists(st.tuples(st.sampled_from([5, 500]), st.booleans()), min_size=1, max_size=3))
@example([(500, True), (5, False), (500, False)])
@settings(max_examples=int(os.environ.get("FLUE_TEST_EXAMPLES", 6)), suppress_health_check=[HealthCheck.too_slow])
def test_a_workflow_with_pending_approvals_recovers_from_every_cut(orders):
    async def main():
        async with open_store(Project(Path()), NO_STORE) as opened:
            store, cut = MortalStore(opened.database), 0
            while await shop_survives(store, orders, cut):
                cut += 1
            return cut

    assert asyncio.run(main()) > 8
