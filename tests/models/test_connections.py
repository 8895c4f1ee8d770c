from tests.support.model import call, say


def test_a_kept_connection_that_dies_as_it_is_used_is_replaced_without_a_retry(project, model):
    def hang_up(request):
        raise ConnectionResetError

    model.script(call("missing"), hang_up, say("done"))
    run = project.run()
    assert (run.reply, len(model.peers), "↻" in run.stderr) == ("done", 2, False)
