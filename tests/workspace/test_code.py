import ast
import base64
import os
import pty
import venv

import pytest

import flue
from tests.support.command import REPOSITORY, answer, finish
from tests.support.model import call, say
from tests.support.workspace import bash, edit, git, glob, grep, needs_bubblewrap, path_without, read, write

TESTS = "python -B -m unittest -q"
REPAIR = [
    call(bash(TESTS), glob("*.py"), grep("def total")),
    call(read("cart.py")),
    call(edit("cart.py", "prices[1:]", "prices"), bash(TESTS)),
    say("Fixed."),
]


@pytest.fixture
def code(project):
    return lambda *flags, **options: project.flue("code", "--json", *flags, **options)


@pytest.fixture
def shop(project):
    """A repository with a failing test, which needs a module that only its own environment has."""
    venv.create(project.root / ".venv", symlinks=True)
    (next(project.root.glob(".venv/lib/*/site-packages")) / "money.py").write_text("add = sum\n")
    project.write("cart.py", "import money\n\ndef total(prices):\n    return money.add(prices[1:])\n")
    test = "class Cart(unittest.TestCase):\n    def test_total(self):\n        assert cart.total([1, 2]) == 3\n"
    project.write("test_cart.py", f"import unittest, cart\n\n{test}")
    project.write(".gitignore", ".venv\n")
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]):
        git(project, *command)
    return project


@needs_bubblewrap
def test_it_fixes_a_failing_test_in_isolation(shop, code, model):
    model.script(*REPAIR)
    assert code("-m", "Fix the tests.").reply == "Fixed."
    failing, files, found, _, _, passing = model.said("tool")
    assert "FAILED (failures=1)" in failing
    assert ("test_cart.py" in files, found) == (True, "cart.py:3:def total(prices):")
    assert passing.endswith("OK\n")
    assert "The shell is isolated" in model.said("system")[0]
    assert git(shop, "status", "-s") == " M cart.py\n"


@pytest.mark.parametrize("mode", ["Ask", "PLAN"])
def test_a_read_only_mode_changes_nothing(shop, code, model, mode):
    model.script(*REPAIR)
    assert code("-q", "Fix the tests.", "--mode", mode, "--allow-tool", "*").reply == "Fixed."
    assert list(model.tools()) == ["read", "grep", "glob", "git"]
    assert git(shop, "status", "-s") == ""


def test_a_subagent_changes_nothing_in_ask_mode(project, code, model):
    project.write(".agents/agents/doer.md", "---\ndescription: Does.\ntools: Write, Bash\n---\nDo.")
    model.script(call(("task", {"agent": "doer", "prompt": "Go."})), call(write("a"), bash("touch a")), say("done"))
    assert code("-m", "hi", "--mode", "ask").reply == "done"
    assert not (project.root / "a").exists()


def test_without_isolation_only_the_shell_needs_approval(project, code, model):
    env = {"PATH": path_without(project, "bwrap")}
    script = call(write("edited"), bash("touch ran")), say("done")
    model.script(*script)
    run = code("-m", "hi", env=env)
    assert "bash needs approval" in run.error("approval_unavailable")
    assert "bubblewrap (bwrap) is not installed" in run.stderr
    assert [(project.root / name).exists() for name in ("edited", "ran")] == [True, False]
    code("-m", "hi", "--sandbox", "isolated", env=env).error("sandbox_unavailable", "error")
    for flags in (["--sandbox", "local"], ["--approval", "allow"], ["--allow-tool", "bash"]):
        model.script(*script)
        assert code("-m", "hi", *flags, env=env).reply == "done"
        (project.root / "ran").unlink()


def test_without_isolation_the_terminal_answers_for_the_shell(project, model):
    model.script(call(write("edited"), *(bash(f"touch {name}") for name in "abcd")), say("done"))
    ours, theirs = pty.openpty()
    env = {"PATH": path_without(project, "bwrap")}
    process = project.start("code", "-m", "hi", "--json", stdin=theirs, env=env)
    os.close(theirs)
    for letter in "yna":
        answer(ours, letter)
    run = finish(process)
    os.close(ours)
    assert (run.reply, len(run.envelope["denied"])) == ("done", 1)
    assert [name for name in ("edited", *"abcd") if (project.root / name).exists()] == ["edited", *"acd"]


@needs_bubblewrap
def test_the_shell_has_a_network_only_with_the_flag(code, model):
    connect = bash(f"exec 3<>/dev/tcp/127.0.0.1/{model.server_address[1]} && echo connected")
    for flags in ([], ["--network"]):
        model.script(call(connect), say("done"))
        assert code("-m", "hi", *flags).reply == "done"
        assert (model.said("tool") == ["connected\n"]) == bool(flags)


def test_it_takes_the_flags_of_a_run(project, code, model):
    image = project.write("shot.png", b"\x89PNG\r\n\x1a\n" + bytes(20))
    project.write("schema.json", '{"type": "object", "properties": {"fixed": {"type": "boolean"}}}')
    model.script(call(("finish", {"fixed": True})))
    flags = ("-m", "hi", "--attach-image", image, "--schema", "schema.json", "--id", "a", "--key", "k")
    first = code(*flags).envelope
    assert first["result"] == {"fixed": True}
    assert base64.b64encode(image.read_bytes()).decode() in str(model.said("user"))
    assert (code(*flags).envelope, len(model.requests)) == (first, 1)


def test_it_has_every_display(project):
    def shown(display):
        return project.flue("code", "--model=flue/echo", "-m", '/glob {"pattern": "*"}', "--id", display, "-d", display)

    assert shown("task").stdout.endswith("status: ok\n---\nagent.py\n")
    assert [node["type"] for node in shown("record").json["messages"]] == ["TOOL", "TEXT"]
    assert [line["messages"][0]["type"] for line in shown("record-stream").lines] == ["TOOL", "TEXT"]
    assert shown("event-stream").lines[-1]["message"] == "agent.py"


def test_a_continued_conversation_must_exist(code):
    code("-m", "hi", "-c", "unknown").error("agent_instance_not_found", "error")


def test_a_continued_conversation_keeps_its_model(code, model):
    id = code("-m", "one", "--model", "openai-compatible/first").envelope["id"]
    code("-m", "two", "-c", id)
    code("-m", "three", "-c", id, "--model", "openai-compatible/second")
    assert [request["model"] for request in model.requests] == ["first", "first", "second"]
    assert [text for text in model.said("user") if not text.startswith("<status>")] == ["one", "two", "three"]


def test_last_continues_the_most_recently_used_conversation(code):
    assert "no last conversation" in code("-m", "hi", "-c", "last").error("agent_instance_not_found", "error")
    for id in "aba":
        code("-m", "hi", "--id", id)
    assert code("-m", "again", "-c", "last").envelope["id"] == "a"


def test_activated_things_reach_the_model(project, code, model):
    project.write(".agents/skills/tidy/SKILL.md", "---\ndescription: Tidies.\n---\nSort the imports.")
    project.write(".claude/commands/git/review.md", "---\nargument-hint: [a] [b]\n---\nReview $ARGUMENTS closely.")
    project.write(".agents/agents/critic.md", "---\ndescription: Objects.\n---\nObject.")
    project.write(".agents/rules/strict.md", "---\nalwaysApply: false\n---\nNo shortcuts.")
    code("--activate-skill", "tidy")
    assert "Sort the imports." in model.said("user")[0]
    assert "No shortcuts." not in model.said("system")[0]
    flags = ["--activate-command=git:review", "--activate-subagent=critic", "--activate-rule=.agents/rules/strict.md"]
    code("-m", r"\1 HEAD", *flags, "--attach-file", "-", input="a diff")
    message = str(model.said("user")[0])
    assert all(part in message for part in ("1 HEAD closely.", "subagent", "critic", "a diff"))
    assert "No shortcuts." in model.said("system")[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "-m TEXT"),
        (["-m", "a", "-q", "b"], "drop one"),
        (["-m", "a", "-c", "x", "--id", "y"], "drop one"),
        (["-m", "a", "--cwd", "gone"], "gone"),
        (["-m", "a", "--ripgrep", "gone"], "gone"),
        (["--activate-skill", "gone"], "no skill named 'gone'"),
        (["-m", "a", "--activate-rule", "../home/x"], "outside the workspace"),
    ],
)
def test_wrong_flags_are_usage_errors(code, flags, words):
    assert words in code(*flags).error("usage_error", "error")


def test_cwd_chooses_the_project(project, code, model):
    model.script(call(write("made")), say("done"))
    assert code("-m", "hi", "--cwd", project.root, cwd=project.env["HOME"]).reply == "done"
    assert (project.root / "made").exists()
    assert (project.root / ".flue_cache/run.db").exists()


def test_the_coding_agent_uses_only_public_names():
    tree = ast.parse((REPOSITORY / "flue/coder.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and "flue" in node.module]
    assert [node.module for node in imports] == ["flue"]
    assert {alias.name for alias in imports[0].names} <= set(flue.__all__)


@needs_bubblewrap
def test_a_copy_of_it_runs_as_an_agent_file(project):
    project.write("mine.py", (REPOSITORY / "flue/coder.py").read_bytes())
    assert project.run(path="mine.py").envelope["agent"] == "code"


def test_the_review_example_ends_in_a_consistent_verdict(shop, model):
    finding = {"path": "cart.py", "line": 4, "severity": "blocker", "problem": "Skips the first price."}
    verdict = {"approve": False, "summary": "Wrong total.", "findings": [finding]}
    model.script(call(read("cart.py")), call(("finish", verdict | {"approve": True})), call(("finish", verdict)))
    run = shop.run("--attach-file", "-", path=REPOSITORY / "examples/review.py", input=git(shop, "show"))
    assert run.envelope["result"] == verdict
    assert "cannot be approved" in model.said("tool")[-1]
    assert set(model.tools()) == {"read", "grep", "glob", "finish"}


@needs_bubblewrap
def test_the_fixer_example_ends_only_when_the_tests_pass(shop, model):
    model.script(say("All fine."), call("submit"), call(edit("cart.py", "prices[1:]", "prices"), "submit"))
    run = shop.run("--data", f'{{"command": "{TESTS}"}}', path=REPOSITORY / "examples/fix_tests.py")
    assert (run.envelope["outcome"], run.envelope["usage"]["turns"]) == ("completed", 3)
    assert "not passed yet" in model.said("user")[-1]
    assert "FAILED" in model.said("tool")[0]
