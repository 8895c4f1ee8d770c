import json

import pytest

from tests.support.model import say

TEXT = "a\u2028b\u2029c\x85d ##[error]e ##vso[task.complete]f"


@pytest.mark.parametrize("display", ["json", "record", "record-stream", "event-stream"])
def test_json_output_holds_no_line_separator_or_ci_command(project, model, display):
    model.script(say(TEXT))
    stdout = project.flue("run", "agent.py", "-m", "hi", "-d", display).stdout
    assert not any(text in stdout for text in ("\u2028", "\u2029", "\x85", "##[", "##vso["))
    assert TEXT in json.dumps([json.loads(line) for line in stdout.splitlines()], ensure_ascii=False)


def test_show_and_list_print_no_ci_command(project, model):
    model.script(say(TEXT))
    project.run("--id", "c", message="##[error]title")
    for arguments in (["show", "c"], ["show", "c", "-d", "task"], ["show", "c", "--html", "-"], ["list"]):
        stdout = project.flue(*arguments).stdout
        assert "error]" in stdout
        assert "##[" not in stdout
        assert "##vso[" not in stdout
