import base64
import json
import os
import pty
import re
import threading
from contextlib import suppress

from tests.acp.client.scripting import Fake
from tests.history.scenes import PIXEL
from tests.support.batch import PRICED, asked, batch, by_line, echo, jsonl, numbered, outcomes
from tests.support.command import finish
from tests.support.model import call, refuse, say


def test_a_schema_and_attachments_apply_to_every_line(project, model):
    project.write("schema.json", '{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}')
    project.write("rules.txt", "the house rules")
    project.write("dot.png", base64.b64decode(PIXEL))
    model.script(call(("finish", {"n": 1})))
    flags = ("--schema", "schema.json", "--attach-file", "rules.txt", "--attach-image", "dot.png")
    run = batch(project, jsonl("a", "b"), *flags)
    assert [envelope["result"] for envelope in run.lines] == [{"n": 1}] * 2
    assert ["the house rules" in json.dumps(request) for request in model.requests] == [True, True]
    assert [PIXEL in json.dumps(request) for request in model.requests] == [True, True]


def test_an_env_file_is_loaded_before_the_import_and_debug_masks_its_secrets(project, model):
    project.agent("""
        WORD = os.environ["WORD"]

        @agent
        def hello():
            return WORD + os.environ.get("UNWANTED", "")
    """)
    project.write(".env", "UNWANTED=yes")
    project.write("ci.env", "WORD=tides\nMY_TOKEN=hunter2hunter2")
    run = batch(project, jsonl("use hunter2hunter2"), "--env", "ci.env", "--debug")
    assert (run.reply, model.said("system")) == ("done", ["tides"])
    assert "/chat/completions" in run.stderr
    assert "hunter2" not in run.stderr


def test_an_agent_that_uses_a_harness_runs_in_a_batch(project, tmp_path):
    Fake(project, tmp_path).agent()
    assert outcomes(batch(project, jsonl("a", "b"))) == ["done", "done"]


def test_the_timeout_is_for_each_line(project, model):
    model.script(lambda request: say("ok", delay=60 if asked(request) == "a" else 0))
    run = batch(project, jsonl("a", "b"), "--timeout", "1", "--concurrency", "1")
    assert outcomes(run) == ["submission_timeout", "ok"]


def test_without_a_store_conversations_last_for_the_batch_only(project, model):
    text = jsonl("alone", {"message": "a", "id": "c"}, {"message": "b", "id": "c"}, {"message": "k", "id": 1, "key": 1})
    run = batch(project, text, "--no-store", "--concurrency", "1")
    assert (outcomes(run), model.said("user")) == (["done", "done", "done", "usage_error"], ["a", "b"])
    assert not (project.root / ".flue_cache").exists()


def test_each_line_is_audited_without_its_text(project):
    run = batch(project, jsonl("a private matter", "another private matter"), "--audit", "audit")
    index = [json.loads(line) for line in (project.root / "audit/index.jsonl").read_text().splitlines()]
    assert {entry["submissionId"] for entry in index} == {envelope["submissionId"] for envelope in run.lines}
    assert not any("private matter" in file.read_text() for file in (project.root / "audit").rglob("*.json*"))


def test_an_audit_that_cannot_be_written_fails_the_batch_but_keeps_the_envelope(project, model):
    model.script(lambda request: (project.root / "audit/index.jsonl").mkdir() or say("ok"))
    run = batch(project, jsonl("a"), "--audit", "audit")
    assert (run.status, outcomes(run)) == (1, ["ok"])
    assert "the audit cannot be written" in run.stderr


def test_a_recorded_batch_replays_without_a_provider_and_without_its_rate_limits(project, model):
    model.script(refuse(429, "slow down"), echo())
    text = jsonl(*numbered(6))
    assert batch(project, text, "--record", "turns.jsonl").status == 0
    run = batch(project, text, "--replay", "turns.jsonl", env={"OPENAI_COMPATIBLE_BASE_URL": None})
    assert (run.status, outcomes(run), len(model.requests)) == (0, numbered(6), 7)


def test_a_missing_model_is_named_and_a_flood_of_errors_is_cut_short(project):
    run = batch(project, jsonl(*numbered(40)), env={"FLUE_MODEL": None})
    assert outcomes(run) == ["model_not_found"] * 40
    assert "no model is named" in by_line(run)[1]["error"]["message"]
    assert len(run.stderr.splitlines()) == 12


def test_a_log_gets_plain_lines_and_quiet_leaves_only_errors(project, model):
    project.write("flue.config.toml", PRICED)
    model.script(refuse(400, "bad\x1b[2J\n::error::forged"), say("ok"))
    error, summary = batch(project, jsonl("a", "b", "c"), "--concurrency", "1").stderr.splitlines()
    assert error.startswith("✗ line 1 · provider_error") and "\x1b" not in error
    assert summary.startswith("■ 2 of 3 completed · 1 failed · 200 in, 20 out tokens · $0.0200")
    assert batch(project, jsonl("a"), "--quiet").stderr == ""


def test_a_terminal_gets_a_bar_with_counts_cost_and_time_left(project, model):
    project.write("flue.config.toml", PRICED)
    project.write("in.jsonl", jsonl("a", "b") + "\n" + jsonl("c"))
    seen = threading.Event()
    model.script(lambda request: (asked(request) != "c" or seen.wait(30)) and say("ok"))
    screen, terminal = pty.openpty()
    process = project.start("batch", "agent.py", "--input", "in.jsonl", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while data := os.read(screen, 4096):
            shown += data
            plain = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode(errors="replace"))
            if re.search(r"━ 2/3 · \$0\.0200 · \d+ s left", plain):
                seen.set()
    os.close(screen)
    assert (outcomes(finish(process)), seen.is_set()) == (["ok"] * 3, True), shown
