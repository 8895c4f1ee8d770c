"""Recordings that flue 0.1 made, each of a case in which the runtime now asks differently."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.model import say

FOLDER = Path(__file__).with_name("version1")
REPORT = {"total": 5, "tags": ["a"]}


def replay(project, name, agent, *flags, **options):
    shutil.copytree(FOLDER, project.root, dirs_exist_ok=True)
    return project.run("--name", agent, "--replay", FOLDER / f"{name}.jsonl", *flags, path="agents.py", **options)


def recorded_input_tokens(name):
    lines = map(json.loads, (FOLDER / f"{name}.jsonl").read_text().splitlines())
    return sum(line["tokens"]["input"] for line in lines if line["type"] == "answer")


@pytest.mark.parametrize(
    ("name", "agent", "outcome"),
    [
        ("silence", "plain", ""),
        ("silence_then_objection", "checked", "It is 5."),
        ("cut_result", "plain", "It is long."),
        ("compaction", "small_window", "Read it all."),
        ("overflow", "plain", "Done."),
        ("json_text", "typed", REPORT),
        ("finish_beside_failure", "typed", REPORT),
        ("finish_beside_failure_then_objection", "typed_and_checked", REPORT | {"total": 6}),
        ("bad_arguments", "plain", "I give up."),
        ("bad_result", "typed", REPORT),
        ("think_block", "plain", "It is 5."),
        ("skill", "skilled", "Hello, hello."),
        ("nested_types", "ordering", []),
        ("server_instructions", "served", "Noted."),
        ("subagent", "lead", "It is 5."),
    ],
)
def test_an_old_recording_replays_whole(project, name, agent, outcome):
    done = replay(project, name, agent)
    assert done.envelope.get("result", done.reply) == outcome
    assert done.envelope["usage"]["inputTokens"] == recorded_input_tokens(name)


def test_a_result_that_was_sent_back_may_now_be_accepted_at_once(project):
    assert replay(project, "quoted_list", "typed").envelope["result"] == REPORT


def test_a_changed_message_is_still_a_mismatch(project):
    assert "the user's message" in replay(project, "silence", "plain", message="bye").error("replay_mismatch")


def test_unused_turns_are_a_mismatch(project):
    assert "unused" in replay(project, "silence_then_objection", "plain").error("replay_mismatch")


def test_a_recording_with_workspace_tools_asks_to_be_recorded_again(project):
    message = replay(project, "workspace", "in_workspace").error("replay_mismatch")
    assert "older flue" in message
    assert "Record it again" in message


def test_a_new_command_may_add_to_an_old_recording(project, model):
    shutil.copy(FOLDER / "agents.py", project.root)
    shutil.copy(FOLDER / "think_block.jsonl", project.root / "turns.jsonl")
    model.script(say("New."))

    def run(flag, message, id):
        flags = ("--name", "plain", flag, "turns.jsonl", "--id", id, "--key", "k")
        return project.run(*flags, message=message, path="agents.py").reply

    assert run("--record", "more", "a") == "New."
    assert [run("--replay", "hi", "b"), run("--replay", "more", "c")] == ["It is 5.", "New."]
