"""`Stop` fails the whole run, wherever it is raised."""

import flue
from flue.testing import call
from tests.support.library import failure, tool_results, using


def halt():
    raise flue.Stop("enough")


def test_a_hook_that_catches_every_error_does_not_undo_it(script):
    def forgiving(call, proceed):
        try:
            return proceed(call)
        except Exception as error:
            return f"failed: {error}"

    script.add(call("halt"), "done")
    assert failure(using(halt, (flue.use_tool_call, forgiving))).type == "stopped"


def test_it_fails_the_run_from_the_render_of_a_subagent(script):
    script.add(call("task", agent="halt", prompt="go"), "done")
    assert failure(using((flue.use_subagent, halt))).type == "stopped"


def test_the_model_is_not_told_to_make_the_call_again(script):
    script.add(call("halt"), "done")
    failure(using(halt), id="c")
    flue.run(using(halt), "next", id="c")
    assert tool_results(script) == ["enough"]
