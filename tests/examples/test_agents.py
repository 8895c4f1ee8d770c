from tests.support.model import call, say


def test_hello_prints_the_reply(shell, model):
    model.script(say("Hello!"))
    run = shell('flue run agents/hello.py -m "Hi there"')
    assert (run.status, run.stdout, model.said("user")) == (0, "Hello!\n", ["Hi there"])


def test_support_continues_by_id_with_what_it_noted(shell, model):
    model.script(call(("note_fact", {"name": "when", "value": "startup"})), say("Which version?"), say("Upgrade."))
    run = shell("""
        flue run agents/support.py -m "It fails on startup." --id support-4821
        flue run agents/support.py -m "Node 22, macOS."      --id support-4821
    """)
    assert (run.status, run.stdout) == (0, "Which version?\nUpgrade.\n")
    assert model.said("user")[::2] == ["It fails on startup.", "Node 22, macOS."]
    assert "- when: startup" in model.said("user")[1]


def test_team_needs_a_name(shell, model):
    model.script(call(("task", {"agent": "reviewer", "prompt": "A plan."})), say("No gaps."), say("Taken over."))
    assert shell('flue run agents/team.py --name second-shift -m "Take over."').stdout == "Taken over.\n"
    assert "second shift" in model.said("system")[0] and model.said("tool") == ["No gaps."]
    assert "first-shift, second-shift" in shell("flue run agents/team.py -m hi --json").error("agent_ambiguous")


def test_triage_is_created_once_with_its_data(shell, model):
    line = """flue run agents/triage.py -m "Triage this." --id "issue-$N" --data '{"issue": 17307}' --new --json"""
    model.script(call(("add_label", {"name": "bug"})), say("A bug."))
    envelope = shell(line, N="17307").envelope
    assert (envelope["id"], envelope["message"], envelope["data"]) == ("issue-17307", "A bug.", {"labels": ["bug"]})
    assert "issue #17307" in model.said("system")[0]
    shell(line, N="17307").error("agent_instance_exists")


def test_jq_takes_the_reply_from_the_envelope(shell, program):
    program("jq")
    assert shell('flue run agents/hello.py -m "Run the demo." --json | jq -r .message').stdout == "done\n"


def test_another_env_file_gives_the_credentials(shell, project, model):
    project.write(".env", "OPENAI_COMPATIBLE_API_KEY=key-of-production")
    project.write(".env.staging", "OPENAI_COMPATIBLE_API_KEY=key-of-staging")
    assert shell('flue run agents/hello.py -m "Hi" --env .env.staging').status == 0
    assert model.headers[0]["authorization"] == "Bearer key-of-staging"
