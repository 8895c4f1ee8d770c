"""Every text input is decoded by the same rules."""

import json

import pytest

# A file's name, its content, and the flags that make a run read it.
INPUTS = {
    "message": ("message.txt", "\nMüller", ["-m", "-"]),
    "attachment": ("note.txt", "\nMüller", ["--attach-file", "note.txt"]),
    "data": ("data.json", '\n"Müller"', ["--data", "@data.json"]),
    "schema": ("schema.json", '\n{"const": "Müller"}', ["--schema", "schema.json"]),
    "env": (".env", "\nNAME=Müller", []),
    "config": ("flue.config.toml", '\nmodel = "openai-compatible/Müller"', []),
}
every_input = pytest.mark.parametrize(("name", "content", "flags"), INPUTS.values(), ids=INPUTS)


def run_with(project, name, data, flags):
    project.agent("@agent\ndef a(): return f'{use_initial_data()} {os.environ.get(\"NAME\")}'")
    with project.write(name, data).open("rb") as file:
        env = {"FLUE_MODEL": None} if name == "flue.config.toml" else {}
        return project.run(*flags, stdin=file if "-" in flags else None, env=env)


@every_input
def test_powershells_utf16_is_read(project, model, name, content, flags):
    run_with(project, name, content.replace("\n", "\r\n").encode("utf-16"), flags)
    assert "Müller" in json.dumps(model.requests[0], ensure_ascii=False)


@every_input
def test_a_code_page_is_refused_with_the_line_and_the_cure(project, model, name, content, flags):
    message = run_with(project, name, content.encode("cp1252"), flags).envelope["error"]["message"]
    assert message.startswith("line 2 of ")
    assert ("stdin" if "-" in flags else name) in message
    assert message.endswith("save it as UTF-8")
    assert model.requests == []
