import json
import shutil

import pytest

import flue
from flue.testing import Replay
from flue.testing.recording import lines as recorded_lines
from tests.support.batch import batch, jsonl, outcomes
from tests.support.model import call, refuse, say

SUMS = """
    def add(a: int, b: int) -> int:
        '''Add two numbers.'''
        with open("calls", "a") as log:
            log.write("x")
        return a + b

    @agent
    def sums():
        use_tool(add)
        return "Do sums."
"""
TEAM = """
    @tool(read_only=True)
    async def look(word: str) -> str:
        await asyncio.sleep(0.2 if word == os.environ["SLOW"] else 0)
        return word.upper()

    def scout():
        '''Looks things up.'''
        use_tool(look)
        return "Look it up."

    @agent
    def lead():
        use_subagent(scout, model="openai-compatible/small")
"""
NO_PROVIDER = {"FLUE_MODEL": None, "OPENAI_COMPATIBLE_BASE_URL": None}


def replay(project, *flags, env=None, **options):
    return project.run("--replay", "turns.jsonl", *flags, env=NO_PROVIDER | (env or {}), **options)


@pytest.fixture
def recorded(project, model):
    project.agent(SUMS)
    model.script(call(("add", {"a": 2, "b": 3}), text="Let me see."), say("It is 5."))
    return project.run("--record", "turns.jsonl", message="2+3?").envelope


def team_reply(request):
    last = request["messages"][-1]
    if request["model"] == "small":
        return say(f"found {last['content']}") if last["role"] == "tool" else call(("look", {"word": last["content"]}))
    if last["role"] == "user":
        return call(*(("task", {"agent": "scout", "prompt": word}) for word in ("one", "two")))
    return say(", ".join(message["content"] for message in request["messages"] if message["role"] == "tool"))


def test_a_replay_runs_the_tools_without_a_provider(project, model, recorded):
    again = replay(project, message="2+3?")
    assert again.reply == recorded["message"] == "It is 5."
    assert again.envelope["usage"] | {"seconds": 0} == recorded["usage"] | {"seconds": 0}
    assert (project.root / "calls").read_text() == "xx"
    assert len(model.requests) == 2
    assert replay(project, "--model", "anthropic/any", message="2+3?").reply == "It is 5."


@pytest.mark.parametrize(
    ("old", "new", "where", "was", "now"),
    [
        ("2+3?", "2+4?", "the user's message (message 1)", "2+3?", "2+4?"),
        ("Do sums.", "Do sums well.", "the instructions", 'sums."', "sums well."),
        ("Add two", "Sum two", "the definition of the tool add", "Add two", "Sum two"),
        ("use_tool(add)", "pass", "the list of tools", '["add"]', "[]"),
        ("a + b", "a * b", "the result of the tool add (message 3)", '"5"', '"6"'),
    ],
)
def test_a_changed_conversation_shows_its_first_difference(project, recorded, old, new, where, was, now):
    project.agent(SUMS.replace(old, new))
    run = replay(project, message="2+3?".replace(old, new))
    message, details = run.error("replay_mismatch", "failed"), run.envelope["error"]["details"]
    assert where in details["where"] and was in details["recorded"] and now in details["actual"]
    assert all(text in message for text in details.values())


def test_a_run_that_goes_on_past_the_recording_is_a_mismatch(project, recorded):
    project.agent(SUMS.replace("use_tool(add)", "use_tool(add); use_agent_finish(lambda: 'Again.')"))
    assert "goes on where the recording turns.jsonl ends" in replay(project, message="2+3?").error("replay_mismatch")


def test_parallel_subagents_may_ask_in_another_order(project, model):
    project.agent(TEAM)
    model.script(team_reply)
    assert project.run("--record", "turns.jsonl", env={"SLOW": "one"}).reply == "found ONE, found TWO"
    assert replay(project, env={"SLOW": "two"}).reply == "found ONE, found TWO"

    project.agent(TEAM.replace("word.upper()", "word.title()"))
    assert "the result of the tool look" in replay(project, env={"SLOW": ""}).error("replay_mismatch", "failed")


def test_a_tool_cannot_swallow_a_mismatch(project):
    source = """
        @tool(terminal=True)
        def ponder(context: ToolContext):
            try:
                return context.prompt("Why?")
            except Exception:
                return "never mind"

        @agent
        def thinker():
            use_tool(ponder)
    """
    project.agent(source)
    assert project.run("--record", "turns.jsonl", "--model", "flue/echo", message="/ponder {}").status == 0
    project.agent(source.replace("Why?", "How?"))
    assert "How?" in replay(project, message="/ponder {}").error("replay_mismatch")


def test_batch_lines_may_come_in_another_order(project, model):
    model.script(lambda request: say(request["messages"][-1]["content"].upper()))

    assert outcomes(batch(project, jsonl(*"abca"), "--record", "turns.jsonl")) == list("ABCA")
    again = batch(project, jsonl(*"caazb"), "--replay", "turns.jsonl", env=NO_PROVIDER)
    assert outcomes(again) == ["C", "A", "A", "replay_mismatch", "B"]


def test_the_newer_answers_of_a_repeated_keyed_batch_win(project, model):
    def record(key, *replies):
        model.script(*replies)
        return batch(project, jsonl("a", "b"), "--concurrency", "1", "--key", key, "--record", "turns.jsonl").status

    def replayed():
        return outcomes(batch(project, jsonl("a", "b"), "--replay", "turns.jsonl", env=NO_PROVIDER))

    assert (record("k", say("A"), refuse(400, "bad")), record("k", say("B"))) == (1, 0)
    assert replayed() == ["A", "B"]
    assert record("anew", say("C"), say("D")) == 0
    assert replayed() == ["C", "D"]


def test_repeating_a_keyed_run_adds_to_its_recording(project, model):
    project.agent(SUMS)
    model.script(call(("add", {"a": 2, "b": 3})), refuse(400, "bad"), say("It is 5."))
    assert [project.run("--id", "c", "--key", "k", "--record", "turns.jsonl").status for _ in range(2)] == [1, 0]
    assert replay(project).reply == "It is 5."


def test_a_line_is_not_compared_with_all_that_share_its_message(in_project, monkeypatch):
    in_project.agent("@agent\ndef triage(): return f'Issue {use_initial_data()}'")
    lines = jsonl(*({"message": "hi", "data": number} for number in range(20)))
    assert batch(in_project, lines, "--record", "turns.jsonl").status == 0
    monkeypatch.setattr(recorded_lines, "match", lambda *lines: pytest.fail("the recording was searched"))
    assert flue.run(lambda: "Issue 19", "hi", id="c", key="k", model=Replay("turns.jsonl")).message == "done"


def test_failed_attempts_replay_as_the_answer_that_followed(project, model):
    project.agent("""
        @agent
        def careful():
            use_model("openai-compatible/first", fallbacks=["openai-compatible/second"])
    """)
    model.script(refuse(429, "slow down", retry_after="0"), refuse(404, "no such model"), say("from the second"))
    assert project.run("--record", "turns.jsonl").reply == replay(project).reply == "from the second"


def test_a_cut_off_turn_fails_again(project, model):
    model.script(say("half a", finish="length"))
    project.run("--record", "turns.jsonl").error("output_truncated")
    replay(project).error("output_truncated")


def test_the_compaction_after_an_overflow_replays(project, model):
    model.script(say("An answer. " * 200))
    for number in range(4):
        assert project.run("--id", "long", "--db", "first.db", message=f"Question {number}. " * 200).status == 0
    assert project.flue("fork", "long", "twin", "--db", "first.db").status == 0

    overflow = refuse(400, "This model's maximum context length is 4096 tokens.", "context_length_exceeded")
    model.script(overflow, say("A summary."), say("Done."))
    assert project.run("--id", "long", "--db", "first.db", "--record", "turns.jsonl").reply == "Done."
    assert replay(project, "--id", "twin", "--db", "first.db").reply == "Done."


@pytest.mark.parametrize("on_replay", ["tok-1234567890", "another-secret", "x", None])
def test_a_masked_secret_matches_any_value_on_replay(project, model, on_replay):
    project.agent("""
        def show(text: str):
            return "shown"

        @agent
        def leaky():
            use_tool(show)
            return f"The token is {os.environ.get('APP_TOKEN', '')} today."
    """)
    secrets = {"APP_TOKEN": "tok-1234567890", "DB_PASSWORD": 'quo"ted-pass', "OPENAI_COMPATIBLE_API_KEY": "sk-abcdefgh"}
    model.script(call(("show", {"text": secrets["DB_PASSWORD"]})), say("It was tok-1234567890"))
    assert project.run("--record", "turns.jsonl", message="use sk-abcdefgh now", env=secrets).status == 0
    written = (project.root / "turns.jsonl").read_text()
    assert not any(part in written for part in ("1234567890", "ted-pass", "abcdefgh"))

    env = {"APP_TOKEN": on_replay}
    assert replay(project, message="use sk-abcdefgh now", env=env).reply == "It was [masked]"
    replay(project, message="use sk-abcdefgh not now", env=env).error("replay_mismatch")


def test_a_recording_moves_with_its_project(project, model, tmp_path):
    project.agent("""
        def touch(path: str):
            pathlib.Path(path).touch()
            return f"made {path}"

        @agent
        def maker():
            use_tool(touch)
            return f"Work in {os.getcwd()}."
    """)
    model.script(call(("touch", {"path": f"{project.root}/made"})), say("ok"))
    assert project.run("--record", "turns.jsonl").status == 0
    assert str(project.root) not in (project.root / "turns.jsonl").read_text()
    moved = shutil.copytree(project.root, tmp_path / "another place", ignore=shutil.ignore_patterns("made"))
    assert replay(project, cwd=moved).reply == "ok"
    assert (moved / "made").exists()


@pytest.mark.parametrize("tool", ["files", "bash"])
def test_paths_that_were_cut_to_size_replay_under_a_longer_root(project, model, tmp_path, tool):
    project.write("list.sh", 'seq -f "$PWD/file%g.py" 2000')
    project.agent("""
        @agent
        def lister():
            use_sandbox(local())

            @use_tool
            def files(command: str):
                return subprocess.getoutput(command)
    """)
    model.script(call((tool, {"command": "sh list.sh"})), say("ok"))
    assert project.run("--record", "turns.jsonl").status == 0
    assert "[truncated" in model.said("tool")[0]
    moved = shutil.copytree(project.root, tmp_path / "a checkout with a longer name")
    assert replay(project, cwd=moved).reply == "ok"
    (moved / "list.sh").write_text('seq -f "$PWD/file%g.py" 1999')
    replay(project, cwd=moved).error("replay_mismatch")


def test_the_projects_root_stands_for_no_other_path_or_word(project):
    assert project.run("--record", "turns.jsonl", message=f"copy {project.root}/a to b").reply == "done"
    for message in ("copy /etc/a to b", f"copy {project.root}/a to {project.root}"):
        replay(project, message=message).error("replay_mismatch")


def test_a_file_that_only_speaks_of_recordings_is_not_replaced(project):
    notes = project.write("notes.json", '{"format": "flue-recording"}')
    assert "holds something else" in project.run("--record", "notes.json").error("usage_error")
    assert notes.read_text() == '{"format": "flue-recording"}'


def test_each_thing_is_written_once(project, model):
    project.agent(SUMS)
    model.script(*(call(("add", {"a": number, "b": 1}), id="same") for number in range(40)), say("done"))
    assert project.run("--record", "deep/er/turns.jsonl").reply == "done"
    kinds = [json.loads(line)["type"] for line in (project.root / "deep/er/turns.jsonl").read_text().splitlines()]
    head = ["flue-recording", "model", "thread", "instructions", "tool", "offer", "user"]
    assert kinds == [*head, *["answer", "result"] * 40, "answer"]
    assert project.run("--replay", "deep/er/turns.jsonl").reply == "done"


def test_a_failed_start_leaves_the_earlier_recording(project, model, recorded):
    before = (project.root / "turns.jsonl").read_bytes()
    model.script(refuse(401, "bad key"))
    project.run("--record", "turns.jsonl").error("provider_error")
    project.run("--record", "turns.jsonl", path="missing.py").error("module_not_found")
    project.run("--record", "turns.jsonl", env=NO_PROVIDER).error("model_not_found")
    assert (project.root / "turns.jsonl").read_bytes() == before

    model.script(say("new"))
    assert project.run("--record", "turns.jsonl").reply == "new"
    assert b"It is 5." not in (project.root / "turns.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--record", "agent.py"], "holds something else"),
        (["--record", "."], "is not a file"),
        (["--record", "agent.py/turns.jsonl"], "cannot be written"),
        (["--replay", "missing.jsonl"], "cannot read missing.jsonl"),
        (["--replay", "agent.py"], "is not a recording"),
        (["--record", "a.jsonl", "--replay", "b.jsonl"], "conflict"),
    ],
)
def test_a_wrong_file_is_refused_before_any_model_is_asked(project, model, flags, words):
    assert words in project.run(*flags).error("usage_error", "error")
    assert model.requests == []


def test_a_file_that_an_editor_saved_replays(project, recorded):
    lines = (project.root / "turns.jsonl").read_text().splitlines()
    spaced = [json.dumps(json.loads(line), sort_keys=True) for line in lines]
    project.write("turns.jsonl", ("\ufeff\r\n" + " \r\n\r\n".join(spaced)).encode())
    assert replay(project, message="2+3?").reply == "It is 5."


def test_a_cut_file_names_its_broken_line(project, recorded):
    lines = (project.root / "turns.jsonl").read_text().splitlines()
    project.write("turns.jsonl", "\n".join(lines)[:-20])
    assert f"turns.jsonl:{len(lines)} " in replay(project, message="2+3?").error("usage_error")


def test_a_harness_is_not_started_by_a_replay(project, recorded):
    project.agent("""
        @agent
        def handed_over():
            use_harness(["touch", "started"])
    """)
    assert "harness" in replay(project).error("usage_error", "error")
    assert not (project.root / "started").exists()


def test_the_coding_agent_replays_in_another_checkout(project, model, tmp_path):
    project.write("AGENTS.md", "Keep it short.")
    project.write("notes.txt", "one\n")
    moved = shutil.copytree(project.root, tmp_path / "elsewhere")
    edit = ("edit", {"path": "notes.txt", "old_text": "one", "new_text": "two"})
    looks = ("bash", {"command": "pwd; cat notes.txt"}), ("grep", {"pattern": "two"}), ("glob", {"pattern": "*.txt"})
    model.script(call(("read", {"path": "notes.txt"}), edit, *looks), say("Edited."))
    code = ("code", "-m", "Edit it.", "--json", "--sandbox", "local", "--approval", "allow")
    assert project.flue(*code, "--record", tmp_path / "turns.jsonl").reply == "Edited."
    assert project.flue(*code, "--replay", tmp_path / "turns.jsonl", cwd=moved, env=NO_PROVIDER).reply == "Edited."
    assert (moved / "notes.txt").read_text() == "two\n"
