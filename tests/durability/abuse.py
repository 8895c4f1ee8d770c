"""Many processes and sudden deaths. The tests run these with small numbers, and the stress benchmark with large."""

import json
import random
import time
from collections import Counter, defaultdict

from tests.durability.stored import assert_one_outcome_each, records
from tests.support.command import finish
from tests.support.model import call, chunk, say, turn

PATIENCE = 900

WORKER = """
    def effect(name):
        with open("effects", "a") as file:
            file.write(f"{name} {time.time()}\\n")
        time.sleep(0.002)

    @agent
    def worker():
        count, set_count = use_persistent_state("count", 0)

        def bump():
            set_count(lambda old: old + 1)

        @use_tool
        def write(context: ToolContext) -> str:
            bump()
            effect(context.call_id)
            return "counted"

        @use_tool
        @tool(read_only=True)
        async def look(context: ToolContext) -> str:
            bump()
            effect(context.call_id)
            await asyncio.sleep(0.002)
            return "counted"

        @use_tool
        @tool(durable=True)
        def ship(context: ToolContext) -> str:
            for name in ("pack", "pay", "post"):
                context.step(name, lambda: effect(f"{context.call_id}/{name}"))
            context.step("count", bump)
            return "counted"

        use_agent_finish(lambda: time.sleep(0.002))
        return str(count)
"""
_EVENTS_OF_A_RUN = 24


def crowd(project, model, db, processes, label=""):
    """Runs on different ids, all at once."""
    model.script(lambda request: say(request["messages"][-1]["content"]))
    ids = [f"{label}{number}" for number in range(processes)]
    started = [project.start_run("--id", id, *_flags(db), message=f"for {id}") for id in ids]
    assert [finish(process, timeout=PATIENCE).reply for process in started] == [f"for {id}" for id in ids]


def queue(project, model, db, processes):
    """Runs on one id, all at once."""
    model.requests.clear()
    model.script(lambda request: say(f"re {request['messages'][-1]['content']}", delay=0.05))
    started = [project.start_run("--id", "queue", *_flags(db), message=f"m{number}") for number in range(processes)]
    runs = [finish(process, timeout=PATIENCE) for process in started]
    assert [run.reply for run in runs] == [f"re m{number}" for number in range(processes)]
    assert sum(run.envelope["created"] for run in runs) == 1
    order = model.said("user")
    assert len(model.requests) == len(order) == processes
    for number in range(processes):
        assert model.said("user", number) == order[: number + 1]
        assert model.said("assistant", number) == [f"re {message}" for message in order[:number]]


def race(project, model, db, processes):
    """Runs with --new on one id, all at once."""
    model.requests.clear()
    model.script(say("won", delay=0.05))
    started = [project.start_run("--id", "race", "--new", *_flags(db)) for _ in range(processes)]
    runs = [finish(process, timeout=PATIENCE) for process in started]
    (winner,) = [run for run in runs if run.status == 0]
    for loser in (run for run in runs if run is not winner):
        loser.error("agent_instance_exists", "error")
        assert loser.envelope["error"]["details"] == {"uid": winner.envelope["uid"]}
    assert len(model.requests) == 1


def kills(project, model, db, count, seed=0):
    """Kill runs at random moments. Gives counts of what happened, and the seconds that each next run took to start."""
    project.agent(WORKER, "worker.py")
    model.script(_work)
    dice, killed, starts, attempt, counts = random.Random(seed), 0, [], 0, Counter()
    while killed < count:
        attempt += 1
        keyed = dice.random() < 0.5
        flags = ["--id", f"c{attempt // 5}", *_flags(db), *(["--key", f"k{attempt}"] if keyed else [])]
        victim = _start(project, "work", flags)
        if dice.random() < 0.1 or attempt == 1:  # while it starts up, opens the store or is admitted
            time.sleep(dice.random() * (starts[-1] if starts else 0.2))
        else:
            for _ in range(dice.randint(1, _EVENTS_OF_A_RUN)):
                victim.stdout.readline()
            time.sleep(dice.random() * 0.003)
        victim.kill()
        status = finish(victim).status
        assert status in (0, -9)
        killed += status == -9

        began, heir = time.monotonic(), _start(project, "work" if keyed else "go on", flags)
        first = heir.stdout.readline()
        starts.append(time.monotonic() - began)
        run = finish(heir, timeout=PATIENCE)
        assert run.status == 0, (first, run)
        counts["next runs that had to wait"] += json.loads(first)["type"] == "waiting"
        model.requests.clear()
    return Counter(kills=killed) + counts + _audit(project, db or project.root / ".flue_cache/run.db"), starts


def _flags(db):
    return ["--db", db] if db else []


def _start(project, message, flags):
    return project.start("run", "worker.py", "-m", message, "-d", "event-stream", "--quiet", *flags, bufsize=0)


def _work(request):
    """Three turns of work for the message `work`. The instructions, which are the state, must match the results."""
    instructions, *messages = request["messages"]
    counted = sum(message["content"] == "counted" for message in messages)
    if int(instructions["content"]) != counted:
        return say(f"The state is {instructions['content']}, after {counted} results.", finish="content_filter")
    asked = max(index for index, message in enumerate(messages) if message["role"] == "user")
    turns = sum(message["role"] == "assistant" for message in messages[asked:])
    if messages[asked]["content"].endswith("work") and turns < 2:
        return call("write", "ship", "write", text="First.") if turns == 0 else call("look", "look", "ship")
    return turn(chunk(content="All "), 0.003, chunk(content="done."))


def _audit(project, db):
    ran, counts = defaultdict(list), Counter()
    for line in (project.root / "effects").read_text().splitlines():
        name, at = line.split()
        ran[name].append(float(at))
    assert all(len(times) == 1 for name, times in ran.items() if "/" not in name), "a plain tool ran twice"
    finished = set()
    for record in records(db):
        if record["type"] == "settled":
            error = record["envelope"].get("error", {"type": "completed"})
            counts[f"submissions {error['type'].removeprefix('submission_')}"] += 1
        elif record["type"] in ("tool_finished", "step_finished"):
            name = record["result"]["callId"] if "result" in record else f"{record['callId']}/{record['name']}"
            assert name not in finished, f"{name} has two results"
            assert all(at <= record["at"] for at in ran[name]), f"{name} ran after it had finished"
            finished.add(name)
            if "result" not in record:
                counts["steps finished"] += 1
                counts["steps cut off and run again"] += len(ran[name]) > 1
            else:
                counts["calls interrupted" if record.get("interrupted") else "calls finished"] += 1
    assert_one_outcome_each(db)
    return counts
