"""What a provider can serve from its cache, measured as the share of request bytes that repeat an earlier prefix."""

import json
import os

from tests.benchmarks import report, server
from tests.benchmarks.timing import new_id, timed_flue, write

PROTOCOL = "openai-responses"  # which has a cache key
AGENTS = '''
import flue
from flue import agent, use_model, use_persistent_state, use_status, use_subagent, use_tool, workflow

def look(number: int) -> str:
    return f"{number} some text " * 300

def labels_with_tools():
    labels, set_labels = use_persistent_state("labels", [])
    use_tool(look)

    @use_tool
    def label(name: str) -> str:
        set_labels(lambda old: [*old, name])
        return "added"

    return f"Labels so far: {labels}."

@agent
def with_status():
    use_status(labels_with_tools())
    return "Triage."

@agent
def with_instructions():
    return f"Triage. {labels_with_tools()}"

@agent
def compacting():
    use_model(context_window=20_000)
    use_tool(look)
    return "Look."

@agent
def reviewer():
    """Reviews one file."""
    use_tool(look)
    return "Review with care. " * 500

@agent
def lead():
    use_subagent(reviewer)
    return "Delegate."

@workflow
async def fan_out(message: str):
    for number in range(20):
        await flue.arun(reviewer, f"File {number}.")
'''


def say(text):
    return server.say(text, protocol=PROTOCOL)


def call(*calls):
    return server.call(*calls, protocol=PROTOCOL)


def requests_of(folder, answer, command, name, *flags):
    """The requests that an agent sends. `answer` gives the reply to each."""
    model = server.Model()
    requests = []

    def keep_and_answer(body):
        requests.append(json.loads(body))
        return answer(requests[-1])

    model.answer = keep_and_answer
    write(folder / "agents.py", AGENTS)
    timed_flue(folder, model, command, "agents.py", "--name", name, *flags, protocol=PROTOCOL)
    return requests


def cached_percent(requests, counted=lambda request: True):
    """A request can repeat only an earlier one with the same cache key, since the key decides where it is sent."""
    earlier = {}
    repeated_bytes = 0
    sent_bytes = 0
    for request in requests:
        prompt = json.dumps([request.get("tools"), request.get("instructions"), request["input"]]).removesuffix("]]")
        with_same_key = earlier.setdefault(request.get("prompt_cache_key") or new_id(), [])
        if counted(request):
            prefixes = (os.path.commonprefix([old, prompt]) for old in with_same_key)  # noqa: RUF071  (not paths)
            repeated_bytes += max(map(len, prefixes), default=0)
            sent_bytes += len(prompt)
        with_same_key.append(prompt)
    return 100 * repeated_bytes / sent_bytes


def changing_state(folder, name):
    steps = [step for n in range(20) for step in (("look", {"number": n}), ("label", {"name": f"label-{n}"}))]
    replies = iter([*map(call, steps), say("done")])
    requests = requests_of(folder, lambda _: next(replies), "run", name, "-m", "go")
    assert "'label-18', 'label-19'" in json.dumps(requests[-1])
    return cached_percent(requests)


def summaries(folder):
    replies = iter([*(call(("look", {"number": number})) for number in range(30)), say("done")])

    def asks_for_summary(request):
        return "summary" in json.dumps(request["input"][-1])

    def answer(request):
        return say("What happened so far.") if asks_for_summary(request) else next(replies)

    return cached_percent(requests_of(folder, answer, "run", "compacting", "-m", "go"), asks_for_summary)


def batch_lines(folder):
    lines = write(folder / "in.jsonl", "".join(f'{{"message": "File {number}."}}\n' for number in range(20)))
    return cached_percent(requests_of(folder, lambda _: say("done"), "batch", "reviewer", "--input", lines))


def subagents(folder):
    tasks = iter([call(*(("task", {"agent": "reviewer", "prompt": f"File {number}."}) for number in range(20)))])
    requests = requests_of(folder, lambda _: next(tasks, say("done")), "run", "lead", "-m", "go")
    return cached_percent(requests, lambda request: request["instructions"].startswith("Review"))


def nested_runs(folder):
    return cached_percent(requests_of(folder, lambda _: say("done"), "run", "fan_out", "-m", "go"))


def measure(scratch):
    report.table("The bill", ["Requests", "Cached", *report.BAR_COLUMNS], _rows(scratch / "project"))


def _rows(folder):
    yield ["40 turns, with state in `use_status`", *report.at_least(changing_state(folder, "with_status"), 93, "%")]
    yield ["The same, with state in the instructions", f"{changing_state(folder, 'with_instructions'):.1f}%", "", ""]
    yield ["The summaries of a compaction", *report.at_least(summaries(folder), 85, "%")]
    # The first of the twenty has nothing to repeat, so 95% is the most.
    yield ["20 lines of a batch", *report.at_least(batch_lines(folder), 90, "%")]
    yield ["20 tasks for one subagent", *report.at_least(subagents(folder), 90, "%")]
    yield ["20 nested runs of one agent", *report.at_least(nested_runs(folder), 90, "%")]
