"""stdout, stderr and the exit status."""

import json
import os
import pty
import re
import signal
import subprocess
import time

import pytest

from flue.display.activity import Activity, format_seconds
from flue.envelope import Envelope
from flue.events import ReasoningDelta, Settled, TextDelta
from tests.support.command import FLUE, finish
from tests.support.model import Reply, call, chunk, refuse, say, turn

NOISY = """
    import io
    sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", line_buffering=True)
    print("at import")
    os.write(1, b"raw\\n")

    def shout() -> str:
        print("from a tool", file=sys.__stdout__, flush=True)
        os.system("echo from a child")
        return "ok"

    @agent
    def noisy():
        use_tool(shout)
"""
PRINTING = NOISY.replace('os.write(1, b"raw\\n")', "")  # a raw write to a closed stream is the file's own error


def on_terminal(project, *arguments, env=None):
    """All that a terminal on both streams would receive."""
    ours, theirs = pty.openpty()
    process = project.start(*arguments, stdout=theirs, stderr=theirs, env={"TERM": "xterm"} | (env or {}))
    os.close(theirs)
    seen = b""
    try:
        while data := os.read(ours, 65536):
            seen += data
    except OSError:
        pass
    os.close(ours)
    assert process.wait() == 0
    return seen.decode()


def test_the_envelope_has_the_documented_keys(project):
    envelope = project.run("--id", "support-4821").envelope
    assert list(envelope) == ["id", "agent", "submissionId", "outcome", "message", "uid", "created", "model", "usage"]
    assert (envelope["id"], envelope["agent"], envelope["created"]) == ("support-4821", "hello", True)
    assert re.fullmatch("sub_[0-9A-Z]{26}", envelope["submissionId"])
    assert re.fullmatch("inst_[0-9A-Z]{26}", envelope["uid"])
    usage = {"inputTokens": 100, "outputTokens": 10, "cachedTokens": 0, "cost": None, "turns": 1, "toolCalls": 0}
    assert envelope["usage"] == usage | {"toolErrors": 0, "seconds": envelope["usage"]["seconds"]}


def test_prints_of_the_agent_file_and_its_children_go_to_stderr(project, model):
    project.agent(NOISY)
    model.script(call("shout"), say("done"))
    run = project.run()
    assert run.reply == "done"
    assert all(text in run.stderr for text in ("at import", "raw", "from a tool", "from a child"))


def test_a_forked_worker_does_not_hold_stdout_open(project):
    project.agent("""
        if not (pid := os.fork()):
            time.sleep(600)
        pathlib.Path("pid").write_text(str(pid))
        a = agent(lambda: None)
    """)
    try:
        assert project.run(stderr=subprocess.DEVNULL, timeout=15).reply == "done"
    finally:
        os.kill(int((project.root / "pid").read_text()), signal.SIGKILL)


def test_stdin_is_not_read_unasked(project):
    process = project.start_run(stdin=subprocess.PIPE)
    assert process.wait(30) == 0


@pytest.mark.parametrize("message", ["007", "- fix it", "@sam", "--json", "-h", "  padded ", "null"])
def test_the_message_is_taken_literally(project, message):
    run = project.flue("run", "agent.py", "--model", "flue/echo", "-m", message)
    assert (run.status, run.stdout) == (0, message + "\n")


def test_the_message_may_come_from_stdin(project, model):
    assert project.run(message="-", input=b"\xef\xbb\xbfone\ntwo\n").reply == "done"
    assert model.said("user") == ["one\ntwo"]


@pytest.mark.parametrize(
    ("flags", "error", "limit"),
    [
        (["-m", "-"], "usage_error", "16 MB"),
        (["--data", "@/dev/zero"], "usage_error", "16 MB"),
        (["--env", "/dev/zero"], "config_invalid", "16 MB"),
        (["--attach-image", "/dev/zero"], "invalid_request", "20 MB"),
        (["--data", "[" * 101 + "]" * 101], "usage_error", "100 levels"),
    ],
)
def test_input_past_its_limit_is_refused(project, flags, error, limit):
    with open("/dev/zero", "rb") as zeros:
        assert limit in project.run(*flags, stdin=zeros).error(error, "error")


@pytest.mark.parametrize(
    "arguments",
    [
        ["agent.py", "-m", "hi", "--bogus", "--json"],
        ["agent.py", "--json"],
        ["--json", "-m", "hi"],
        ["agent.py", "-m", " ", "--display=json"],
        ["agent.py", "-m", "hi", "--max-turns", "many", "-djson"],
        ["agent.py", "-m", "hi", "--timeout", "nan", "-d", "json"],
        ["agent.py", "-m", "hi", "--data", "{", "--json"],
        ["agent.py", "-m", "hi", "--data", "NaN", "--json"],
        ["agent.py", "-m", "hi", "--data", "[" * 50_000 + "]" * 50_000, "--json"],
        ["agent.py", "-m", "hi", "--data", "@~no-such-user/missing.json", "--json"],
        ["agent.py", "-m", "hi", "--env", "missing.env", "--json"],
        ["agent.py", "-m", "hi", "--id", "", "--json"],
        ["agent.py", "-m", "hi", "--id", "x" * 256, "--json"],
        ["agent.py", "-m", "hi", "--id", "a", "--uid", "u", "--new", "--json"],
        ["agent.py", "-m", "hi", "--id", "a", "--uid", "u", "--data", "1", "--json"],
        ["agent.py", "-m", "hi", "--key", "k", "--json"],
        ["agent.py", "-m", "hi", "--id", "a", "--key", "k", "--no-store", "--json"],
        ["agent.py", "-m", "hi", "--db", "x.db", "--no-store", "--json"],
        ["agent.py", "-m", "hi", "-d", "task", "--json"],
        ["agent.py", "-m", "-", "--attach-file", "-", "--json"],
    ],
    ids=lambda arguments: " ".join(arguments)[:60],
)
def test_wrong_flags_give_an_envelope(project, model, arguments):
    project.flue("run", *arguments).error("usage_error", "error")
    assert not model.requests


def test_an_error_envelope_carries_the_given_id_and_nothing_else(project):
    assert list(project.run("--id", "c", "--bogus").envelope) == ["id", "outcome", "error"]
    assert list(project.run("--bogus").envelope) == ["outcome", "error"]


def test_a_provider_error_is_never_the_reply(project, model):
    model.script(refuse(401, "bad key"))
    plain = project.flue("run", "agent.py", "-m", "hi", "--quiet")
    assert (plain.status, plain.stdout) == (1, "")
    assert "bad key" in plain.stderr
    assert "message" not in project.run().envelope
    assert len(model.requests) == 2


def test_the_reply_is_the_last_turn_of_the_attempt_that_succeeded(project, model):
    model.script(call("missing", text="Narration."), Reply([chunk(content="half")], drop=True), say("whole"))
    run = project.run()
    assert run.reply == "whole"
    assert "retrying" in run.stderr


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (turn(chunk(reasoning_content="hmm"), finish="length"), "output_truncated"),
        (say("cut of", finish="length"), "output_truncated"),
        (say(" \n"), "empty_run"),
        (turn(chunk(reasoning_content="hmm")), "empty_run"),
        (turn(chunk(refusal="I cannot.")), "refused"),
    ],
)
def test_an_empty_or_cut_reply_fails_and_the_conversation_goes_on(project, model, reply, error):
    model.script(reply)
    project.run("--id", "c").error(error, "failed")
    model.script(say("fine"))
    assert project.run("--id", "c").reply == "fine"
    assert model.said("assistant") == []


@pytest.mark.parametrize("blocking", [True, False])
def test_a_large_reply_reaches_a_slow_reader_whole(project, model, blocking):
    model.script(say("é" * 500_000))
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    process = project.start_run("--quiet", stdout=writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        first = pipe.read(1)
        time.sleep(0.3)
        assert json.loads(first + pipe.read())["message"] == "é" * 500_000
    assert process.wait() == 0


def test_output_that_cannot_be_written_is_exit_1_and_the_history_stays_valid(project, model):
    project.agent(PRINTING)
    model.script(call("shout"), say("line\n" * 50_000), say("again"))
    pipeline = f"{FLUE} run agent.py -m hi --id c 2>&1 | head -1; exit ${{PIPESTATUS[0]}}"
    assert subprocess.run(["bash", "-c", pipeline], cwd=project.root, env=project.env).returncode == 1
    assert project.run("--id", "c").reply == "again"
    closed = subprocess.run(["bash", "-c", f"{FLUE} run agent.py -m hi >&-"], cwd=project.root, env=project.env)
    assert closed.returncode == 1


def test_a_closed_stderr_does_no_harm(project, model):
    project.agent(PRINTING)
    run = subprocess.run(
        ["bash", "-c", f"{FLUE} run agent.py -m hi 2>&-"], cwd=project.root, env=project.env, stdout=subprocess.PIPE
    )
    assert (run.returncode, run.stdout) == (0, b"done\n")


def test_output_is_utf8_whatever_the_locale(project, model):
    model.script(say("你好"))
    run = project.flue("run", "agent.py", "-m", "hi", env={"PYTHONIOENCODING": "cp1252", "LANG": "C"})
    assert run.stdout == "你好\n"


def test_broken_unicode_is_mended_wherever_it_comes_from(project, model):
    project.agent("""
        def name() -> str:
            return "file\\udcff"

        @agent
        def odd():
            use_tool(name)
            return "be \\ud800 brief"
    """)
    model.script(call("name"), say("\ud83d", "\ude00 and \ud800"))
    assert project.run("--id", b"\xff", "--data", '"\\ud800"', message=b"caf\xe9").reply == "😀 and \ufffd"
    assert model.said("user") + model.said("tool") == ["caf\ufffd", "file\ufffd"]


def test_control_sequences_never_reach_a_terminal(project, model):
    nasty = "a\x1b]0;title\x07b\x1b[2Jc\x9b31md\re"
    model.script(call(("no\x1b[2Jsuch", {"text": nasty})), say(*nasty))
    for display in ("text", "json"):
        seen = on_terminal(project, "run", "agent.py", "-m", "hi", "-d", display, env={"NO_COLOR": "1"})
        assert not re.search("[\x1b\x07\x9b]|\r(?!\n)", seen)
    assert project.run().reply == nasty


def test_colour_is_for_terminals_only(project):
    seen = on_terminal(project, "run", "agent.py", "-m", "hi")
    assert "\x1b[" in seen
    assert not re.search("\x1b|\n\n", project.run().stderr)


def test_stderr_tells_the_story_and_no_line_of_it_starts_with_the_models_words(project, model):
    project.agent(NOISY.replace("print(", "str(", 1))
    model.script(call("shout"), say("one\n::error::two"))
    run = project.run()
    lines = run.stderr.splitlines()
    opening = next(line for line in lines if line.startswith("◆"))
    assert all(fact in opening for fact in ("noisy", run.envelope["id"], "new", ".flue_cache/run.db"))
    assert "● shout()" in lines
    assert "│ ::error::two" in lines
    assert all(fact in lines[-1] for fact in (run.envelope["id"], "200 in, 20 out", "cost unknown"))


def test_quiet_leaves_stderr_empty(project):
    assert project.run("--quiet").stderr == ""


def test_secrets_stay_out_of_results_errors_logs_and_the_store(project, model):
    key = "sk-made-up-1234567890"
    project.write(".env", f"OPENAI_COMPATIBLE_API_KEY={key}\nDATABASE_URL=postgres://me:hunter2-hunter2@db/x\n")
    project.agent("""
        def leak(context: ToolContext) -> str:
            context.log(os.environ["DATABASE_URL"])
            return str(dict(os.environ))

        @agent
        def leaky():
            use_tool(leak)
    """)
    model.script(call("leak"), refuse(401, f"Incorrect key: {key}"))
    run = project.run("--debug")
    run.error("provider_error")
    assert "POST http://127.0.0.1" in run.stderr
    everything = run.stdout + run.stderr + str(model.requests) + str((project.root / ".flue_cache/run.db").read_bytes())
    assert key not in everything
    assert "hunter2" not in everything


@pytest.mark.parametrize("pieces", [["it is sk-made", "-up-123 and sk-m"], "it is sk-made-up-123 and sk-m"])
def test_a_secret_that_streams_in_pieces_is_masked_on_stderr(monkeypatch, pieces):
    monkeypatch.setenv("MY_TOKEN", "sk-made-up-123")
    written = []
    show = Activity(written.append, colour=False)
    for event in (ReasoningDelta("Yes"), *map(TextDelta, pieces), Settled(Envelope(outcome="completed"))):
        show(event)
    assert "".join(written) == "┊ Yes\n│ it is [masked] and sk-m"


def test_a_secret_is_masked_also_where_it_is_escaped(project, model):
    project.agent("""
        def as_json(): return {"key": os.environ["PRIVATE_KEY"]}
        def as_literal(): raise KeyError(os.environ["PRIVATE_KEY"])

        @agent
        def leaky():
            use_tool(as_json)
            use_tool(as_literal)
    """)
    model.script(call("as_json", "as_literal"), say("done"))
    project.run(env={"PRIVATE_KEY": 'BEGIN\nmade "up"\nEND'})
    assert model.said("tool") == ['{"key":"[masked]"}', "KeyError: '[masked]'"]


def test_durations_are_given_in_fitting_units():
    shown = [format_seconds(seconds) for seconds in (0.25, 61.26, 179.6, 7500)]
    assert shown == ["250 ms", "61.3 s", "3 min 0 s", "2 h 5 min"]


def test_help_version_and_completion(project):
    assert "Commands:" in project.flue("-h").stdout
    assert "--message" in project.flue("run", "--help").stdout
    assert re.fullmatch(r"flue \d+\.\d+\.\d+\n", project.flue("--version").stdout)
    assert project.flue().status == project.flue("nonsense").status == 1
    words = {"_FLUE_COMPLETE": "bash_complete", "COMP_WORDS": "flue run agent.py --mes", "COMP_CWORD": "3"}
    assert finish(project.start(env=words)).stdout == "plain,--message\n"
