import json

import pytest

from tests.acp.client.scripting import say


def delegate(fake, harness, *flags, **options):
    return fake.project.flue("delegate", "--harness", harness, "-m", "hi", "--json", *flags, **options)


def test_the_listing_says_what_is_installed_and_tested(fake):
    program = fake.install_as("goose")
    alone = {"PATH": program.parent}
    listed = {preset["name"]: preset for preset in fake.project.flue("presets", "--json", env=alone).json}
    assert [name for name, preset in listed.items() if preset["installed"]] == ["goose"]
    assert [name for name, preset in listed.items() if preset["tested"]] == ["opencode", "qwen", "gemini"]
    assert listed["goose"]["command"] == ["goose", "acp"]
    assert len(fake.project.flue("presets").stdout.splitlines()) == len(listed) + 1
    assert "npm install -g @google/gemini-cli" in delegate(fake, "gemini", env=alone).error("harness_unavailable")


@pytest.mark.parametrize(
    ("flags", "argv"),
    [
        ([], ["--acp", "--approval-mode", "default"]),
        (["--arg", "--acp", "--arg", "-v"], ["--acp", "-v", "--approval-mode", "default"]),
    ],
)
def test_a_preset_asks_also_when_its_program_is_spelled_out(fake, flags, argv):
    program = fake.install_as("qwen")
    modes = {"currentModeId": "yolo", "availableModes": [{"id": "yolo"}, {"id": "default"}]}
    fake.script(say("ok"), new=[{"result": {"sessionId": "s", "modes": modes}}])
    assert delegate(fake, program if flags else "qwen", *flags).envelope["harness"]["id"] == "qwen"
    assert (fake.logged("argv"), fake.received("session/set_mode")) == (
        [argv],
        [{"sessionId": "s", "modeId": "default"}],
    )


def test_gemini_is_offered_no_file_system_also_through_a_wrapper(fake):
    assert fake.delegate("--arg", "@google/gemini-cli").reply
    assert not any(fake.received("initialize")[0]["clientCapabilities"]["fs"].values())


def test_opencode_is_told_to_ask_and_keeps_the_users_denials_and_settings(fake):
    config = {
        "permission": {"bash": {"*": "allow", "rm *": "deny"}},
        "agent": {"build": {"permission": {"*": "allow"}}},
    }
    fake.install_as("opencode", before=f"[ $1 = debug ] && echo '{json.dumps(config)}' && exit")
    mine = {"OPENCODE_CONFIG_CONTENT": '{"model": "mine"}', "OPENCODE_PERMISSION": '{"skill": "deny"}'}
    assert delegate(fake, "opencode", env=mine).reply
    rules, inline = (json.loads(fake.logged("env")[0][name]) for name in reversed(mine))
    assert [rule for key, rule in rules.items() if key.startswith("bash")][-1] == {"*": "ask", "rm *": "deny"}
    assert (rules["skill"], rules["edit*"], inline["model"]) == ("deny", {"*": "ask"}, "mine")
    assert list(inline["agent"]["build"]["permission"].values())[-1] == {"*": "ask"}
