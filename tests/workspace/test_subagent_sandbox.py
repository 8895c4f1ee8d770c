"""A subagent's sandbox may be narrower than its parent's, and never wider."""

import pytest

from tests.support.model import call, say
from tests.support.workspace import bash, failed, needs_bubblewrap, write


@pytest.fixture
def delegate(project, model):
    """Has a subagent make some calls, and gives their results."""

    def delegate(parent, child, *calls):
        project.write("part/file", "")
        project.agent(f"""
            def helper():
                "Helps."
                use_sandbox({child})

            @agent
            def lead():
                use_sandbox({parent})
                use_subagent(helper)
        """)
        model.script(call(("task", {"agent": "helper", "prompt": "Go."})), call(*calls), say("done"))
        delegate.run = project.run()
        return model.said("tool", -2) if len(model.requests) > 2 else None

    return delegate


def test_a_narrower_folder_holds_for_file_tools(project, delegate):
    inside, outside = delegate("local()", "local('part')", write("made"), write("../other"))
    assert ("Wrote" in inside, "outside the workspace" in outside) == (True, True)
    assert delegate.run.envelope["artifacts"] == ["part/made"]


@needs_bubblewrap
@pytest.mark.parametrize("child", ["isolated('part')", "local('part')"])
def test_a_narrower_folder_holds_for_the_isolated_shell(project, delegate, child):
    delegate("isolated()", child, bash("touch made ../other"))
    assert [(project.root / name).exists() for name in ("part/made", "other")] == [True, False]


@needs_bubblewrap
@pytest.mark.parametrize(
    "sandboxes", [("isolated(network=True)", "isolated()"), ("isolated()", "isolated(network=True)")]
)
def test_the_network_needs_both_to_allow_it(delegate, model, sandboxes):
    assert failed(delegate(*sandboxes, bash(f"exec 3<>/dev/tcp/127.0.0.1/{model.server_address[1]}")))


def test_a_folder_outside_the_parents_is_refused(project, delegate, model):
    delegate("local('part')", "local('.')", write("made"))
    assert "outside its parent's workspace" in delegate.run.stdout + delegate.run.stderr
    assert not (project.root / "made").exists()
