import re

import pytest

from tests.support.model import call, say
from tests.support.workspace import bash, grep, needs_bubblewrap, read

pytestmark = pytest.mark.parametrize("sandbox", ["local()", pytest.param("isolated()", marks=needs_bubblewrap)])


@pytest.fixture
def script(project, model, sandbox):
    """Makes long output, and then looks into the saved file in every way."""

    def look(request):
        path = re.search(r"is in (/\S+)", request["messages"][-1]["content"])[1]
        return call(read(path, offset=25_000, limit=1), grep("^25000$", path=path), bash(f"wc -l < {path}"))

    project.agent(f"@agent\ndef worker():\n    use_sandbox({sandbox})\n")
    # The comment gives each test a file of its own.
    model.script(call(bash(f"seq 50000; exit 2 # {project.root.parent.name}")), look, say("done"))


def test_long_output_is_cut_to_its_start_and_end_and_saved_whole(project, model, script):
    assert project.run().reply == "done"
    cut, page, match, count = model.said("tool")
    assert cut.startswith("1\n2\n")
    assert cut.endswith("49999\n50000\n[exit code 2]")
    assert 9000 < len(cut) < 10_240
    assert page.startswith("25000\t25000\n")
    assert re.fullmatch(r"/tmp/\S+:25000:25000", match)
    assert count.strip() == "50000"


def test_the_saved_file_does_not_spoil_a_replay(project, model, script):
    assert project.run("--record", "../tape.jsonl").reply == "done"
    assert project.run("--replay", "../tape.jsonl").reply == "done"
    assert len(model.requests) == 3
