"""Input for `flue batch`, and reading its output."""

import json
import select
import subprocess

from tests.support.model import say

PRICED = """
    [models."openai-compatible/scripted"]
    input_price = 100
    output_price = 0
"""
"""A config under which each scripted turn costs one cent."""


def jsonl(*lines):
    """Text stands for a line with that message."""
    return "".join(json.dumps({"message": line} if isinstance(line, str) else line) + "\n" for line in lines)


def numbered(count):
    return [f"m{number}" for number in range(1, count + 1)]


def asked(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"][-1]


def echo(delay=0.0):
    return lambda request: say(asked(request), delay=delay)


def batch(project, text, *flags, **options):
    return project.flue("batch", "agent.py", *flags, input=text, **options)


def start_batch(project, text, *flags, **options):
    """A batch whose stdin stays open."""
    process = project.start("batch", "agent.py", *flags, stdin=subprocess.PIPE, bufsize=0, **options)
    process.stdin.write(text.encode())
    return process


def next_envelope(process):
    assert select.select([process.stdout], [], [], 60)[0], "no envelope came"
    return json.loads(process.stdout.readline())


def by_line(run):
    """The envelopes in input order. No line may have two."""
    envelopes = {envelope["line"]: envelope for envelope in run.lines}
    assert len(envelopes) == len(run.lines), run
    return dict(sorted(envelopes.items()))


def outcomes(run):
    """For each line its reply, or else its error's type."""
    return [envelope.get("message") or envelope["error"]["type"] for envelope in by_line(run).values()]
