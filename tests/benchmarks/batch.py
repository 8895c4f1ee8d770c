"""What TLS, streaming and refusals cost `flue batch`, and how it copes with large inputs."""

import json
import random
import ssl
from functools import partial
from pathlib import Path

import certifi
import trustme

from tests.benchmarks import installs, report
from tests.benchmarks.server import Model, refuse, say
from tests.benchmarks.timing import AGENTS, new_id, take_turns, timed, timed_flue, write

AGENT = "from flue import agent\nhelper = agent(name='helper')(lambda: 'Answer briefly.')\n"
EVENTS_IN_A_REPLY = 4


def slow_reply(seconds):
    return say("done", pause=seconds / EVENTS_IN_A_REPLY)


def run_batch(folder, model, lines, concurrency, *flags, env=None):
    write(folder / "agent.py", AGENT)
    write(folder / "in.jsonl", '{"message": "Go."}\n' * lines)
    flags = ("--input", "in.jsonl", "--concurrency", str(concurrency), "--quiet", *flags)
    timing = timed_flue(folder, model, "batch", "agent.py", *flags, env=env)
    assert [json.loads(line)["outcome"] for line in timing.output.splitlines()] == ["completed"] * lines
    return timing


def compare(scratch):
    folder = scratch / "project"
    rows = (row for case in (https, streaming, refusals) for row in case(folder))
    report.table("Batches", ["Case", "Measured", "Baseline", "Ratio", *report.BAR_COLUMNS], rows)


def https(folder):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    bundle = write(folder / "bundle.pem", Path(certifi.where()).read_text() + authority.cert_pem.bytes().decode())

    def run(model):
        model.always(slow_reply(0.4))
        return run_batch(folder, model, 600, 200, env={"SSL_CERT_FILE": bundle})

    secure, plain = take_turns({"https": partial(run, Model(tls)), "http": partial(run, Model())}, rounds=3).values()
    yield _row("HTTPS against HTTP, CPU seconds", secure.cpu_seconds, plain.cpu_seconds, 1.5)
    yield _row("HTTPS against HTTP, MB", secure.megabytes, plain.megabytes, 1.5)


def streaming(folder):
    model = Model()
    model.always(say(*["word "] * 200, pause=0.02))
    bare_client = [installs.AIOHTTP.folder / "bin/python", AGENTS / "aiohttp_batch.py", model.url, "1000", "500"]
    ours = run_batch(folder, model, 1000, 500)
    bare = timed(bare_client, folder)
    yield _row("Streaming at concurrency 500 against bare aiohttp, CPU seconds", ours.cpu_seconds, bare.cpu_seconds, 2)


def refusals(folder):
    model = Model()
    reply = slow_reply(0.5)

    def run(share):
        dice = random.Random(1)
        model.answer = lambda _: refuse(429, "slow down") if dice.random() < share else reply
        return run_batch(folder, model, 300, 100)

    refused, plain = take_turns({"refused": partial(run, 0.05), "plain": partial(run, 0)}, rounds=3).values()
    yield _row("5% of calls get a 429, against none, seconds", refused.seconds, plain.seconds, 2)


def _row(title, measured, baseline, most):
    return [title, f"{measured:.2f}", f"{baseline:.2f}", *report.at_most(measured / baseline, most)]


def survey(scratch):
    report.table("Large batches", ["Case", "Measured", *report.BAR_COLUMNS], _large_rows(scratch / "project"))


def _large_rows(folder):
    model = Model()
    model.always(slow_reply(0.2))
    small = run_batch(folder, model, 1000, 50, "--key", new_id())
    large = run_batch(folder, model, 10_000, 50, "--key", new_id())
    yield ["10,000 lines of 0.2 s at concurrency 50, at best 40 s", *report.at_most(large.seconds, 60, " s")]
    yield ["Their peak memory", *report.at_most(large.megabytes, 150, " MB")]
    yield ["That against 1,000 lines", *report.at_most(large.megabytes / small.megabytes, 1.15)]

    write(folder / "rows.csv", "Number,Title\n" + "".join(f'{number},"Crash, again"\n' for number in range(100_000)))
    flags = ("--input", "rows.csv", "-m", "{Number}: {Title}", "--model", "flue/echo", "--key", new_id(), "--quiet")
    table = timed_flue(folder, model, "batch", "agent.py", *flags)
    yield ["100,000 rows of CSV", *report.at_most(table.megabytes, 60, " MB")]
