import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flue.workspace.context.frontmatter import parse
from tests.support.model import call, say
from tests.support.workspace import bash, read, write


def skill(name, description="Does a thing.", body="The steps."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def activate(name, **more):
    return "activate_skill", {"name": name, **more}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: tests fail", "Use when: tests fail"),
        ("Fix issue #12", "Fix issue #12"),
        ("no", "no"),
        ("[a] [b]", "[a] [b]"),
        (">\n  folded: one\n  two", "folded: one two"),
        ("|-\n  # kept\n\n  two", "# kept two"),
        ("\n  on the next line", "on the next line"),
        ('"say \\"hi\\"" # note', 'say "hi"'),
        ("'it''s'", "it's"),
        ('"quoted" and more', '"quoted" and more'),
        (">\n\ttabbed", "tabbed"),
        ('"\\U99999999"', '"\\U99999999"'),
        ("see\nhttps://example.com", "see https://example.com"),
    ],
)
def test_a_description_is_read_as_it_was_meant(written, meant):
    document = parse(f"---\nargument-hint: [a] [b]\ndescription: {written}\nname: 2048 # why not\n---\nBody")
    assert (document.word("name"), document.text("description"), document.body) == ("2048", meant, "Body")


@pytest.mark.parametrize(
    "written", ["a, *.{b,c}", "[a, '*.{b,c}']", '\n  - a # one\n  - "*.{b,c}"', "\n- a\n- *.{b,c}"]
)
def test_a_list_is_read_in_any_style(written):
    assert parse(f"---\npaths: {written}\n---").items("paths") == ["a", "*.{b,c}"]


@given(st.lists(st.sampled_from([*"\n\r\t :#-'\"\\|>[]{}&*!%a,", "---", "name:", "\n  ", "\\ud800", "\x85"])))
def test_any_front_matter_gives_text(pieces):
    document = parse(f"---\nname: {''.join(pieces)}\n---\nBody")
    assert "\n" not in document.text("name").encode().decode()
    assert all(document.items("name"))
    assert document.body.endswith("Body")


def test_the_workspace_speaks_in_the_instructions(project, perform, model):
    project.write("AGENTS.md", "Use tabs.")
    project.write(".agents/rules/style.md", "Short lines.")
    project.write(".claude/rules/api/sql.md", "---\npaths: ['db/**']\n---\nNo raw SQL.")
    project.write(".agents/skills/release/SKILL.md", skill("release", "Cuts a release.", "Tag it."))
    project.write(".claude/skills/deploy/SKILL.md", skill("deploy", "Ships.\ndisable-model-invocation: true"))
    assert "Tag it." in perform(write("AGENTS.md", "Changed."), activate("release"))[1]
    (first,), (second,) = model.said("system", 0), model.said("system", 1)
    assert first == second
    for text in ("Use tabs.", "Short lines.", "sql.md: for files that match db/**", "- release: Cuts a release."):
        assert text in first
    assert not any(text in first for text in ("No raw SQL", "Tag it", "deploy"))


def test_skills_are_found_as_people_save_and_install_them(project):
    project.write(".agents/skills/a/SKILL.md", b"\xef\xbb\xbf\r\n---  \r\nname: a \r\ndescription: One\r\n--- \r\nBody")
    project.write(".agents/skills/a/examples/SKILL.md", skill("nested"))
    project.write("vendor/b/SKILL.md", skill("b"))
    project.write("vendor/c.md", "---\ndescription: Named by its folder\n---\n")
    project.write(".agents/skills/group/d/SKILL.md", skill("d"))
    project.write(".agents/skills/e/SKILL.md", "No front matter.")
    project.write(".agents/skills/f/SKILL.md", skill("a"))
    project.write(".agents/skills/g/SKILL.md", skill("g").encode("utf-16"))
    for folder in (".agents/skills/c", ".claude"):
        (project.root / folder).mkdir()
    links = {"b": "../../vendor/b", "c/SKILL.md": "../../../vendor/c.md", "cycle": ".", "gone": "nowhere"}
    for name, target in links.items():
        (project.root / ".agents/skills" / name).symlink_to(target)
    (project.root / ".claude/skills").symlink_to("../.agents/skills")
    run = project.flue("inspect", "--json")
    assert [item["name"] for item in run.json["skills"]] == ["a", "b", "c", "g", "d"]
    assert run.json["skills"][0]["description"] == "One"
    skipped = [warning.split()[1].removeprefix(".agents/skills/") for warning in run.json["warnings"]]
    assert skipped == ["e/SKILL.md:", "f/SKILL.md:", "gone:"]
    assert all(warning in run.stderr for warning in run.json["warnings"])


def test_context_files_stay_inside_and_out_of_secrets(project, perform, model):
    outside = project.write("../outside/SKILL.md", skill("far", "needle", "needle"))
    project.write(".env", "NOTE=needle")
    project.write(".agents/skills/near/SKILL.md", skill("near"))
    (project.root / ".agents/rules").mkdir()
    os.mkfifo(project.root / ".agents/rules/pipe.md")
    links = {"AGENTS.md": outside, ".agents/rules/env.md": "../../.env", ".agents/skills/far": outside.parent}
    for name, target in (links | {".agents/skills/near/leak": outside}).items():
        (project.root / name).symlink_to(target)
    perform(activate("far"), activate("near", resource="leak"), activate("near", resource="../../../.env"))
    assert "needle" not in str(model.requests)
    assert all(f"skipped {name}" in perform.run.stderr for name in (*links, ".agents/rules/pipe.md"))


def test_use_skill_needs_no_sandbox_and_serves_resource_files(project, model):
    project.write("pdf/SKILL.md", skill("pdf", "Fills forms.", "See the reference."))
    project.write("pdf/references/forms.md", "Field names.")
    project.agent("""
        @agent
        def clerk():
            use_skill("pdf")
            use_skill(Skill("tone", "How we write.", "Be plain."))
    """)
    calls = [activate("pdf"), activate("pdf", resource="references/forms.md"), activate("tone"), activate("other")]
    model.script(call(*calls), say("done"))
    assert project.run("--approval", "deny").reply == "done"
    loaded, resource, inline, unknown = model.said("tool")
    assert "See the reference." in loaded
    assert loaded.endswith("\nreferences/forms.md")
    assert (resource, list(model.tools())) == ("Field names.", ["activate_skill"])
    assert "Be plain." in inline
    assert "pdf, tone" in unknown


@pytest.mark.parametrize(
    ("body", "type", "words"),
    [
        ("use_skill('gone')", "agent_error", "gone cannot be used"),
        ("use_skill(Skill('a', 'b', 'c')); use_skill(Skill('a', 'd', 'e'))", "agent_error", "duplicate skill"),
        ("use_sandbox(local)", "agent_error", "takes local()"),
        ("use_sandbox(local(), tools=['cat'])", "agent_error", "no workspace tool 'cat'"),
        ("use_sandbox(local()); use_tool(tool(name='read')(lambda: 1))", "agent_error", "duplicate tool name 'read'"),
        ("use_sandbox(local('gone'))", "sandbox_unavailable", "not a folder"),
    ],
)
def test_a_mistake_in_the_agent_is_found_before_admission(project, body, type, words):
    project.agent(f"@agent\ndef worker():\n    {body}\n")
    assert words in project.run().error(type, "error")


def test_a_markdown_subagent_has_its_own_words_and_only_its_tools(project, model):
    project.write("notes.txt", "the notes")
    front = "name: scout\ndescription: Looks around.\ntools: Read, Grep, Bash(git diff:*)\nmodel: sonnet"
    project.write(".claude/agents/scout.md", f"---\n{front}\n---\nYou scout.")
    task = ("task", {"agent": "scout", "prompt": "Look."})
    model.script(call(task), call(read("notes.txt"), write("new")), say("found"), say("done"))
    assert project.flue("code", "-m", "hi", "--json", "--sandbox", "local").reply == "done"
    assert "scout: Looks around." in model.tools(0)["task"]["description"]
    assert model.said("system", 1)[0].startswith("You scout.")
    assert list(model.tools(1)) == ["read", "grep"]
    assert (model.said("tool", 2)[0], model.said("tool")) == ("1\tthe notes", ["found"])
    assert not (project.root / "new").exists()


@pytest.mark.parametrize(
    ("front", "tools"),
    [
        ("tools: Read, Bash(git * main)", "read"),
        ("tools: Bash(npm run write docs), Bash (echo $(a), edit, b) Glob", "glob"),
        ("disallowedTools: Write, Edit, Bash(rm *)", "read grep glob"),
        ("tools: '*'\ndisallowedTools: [Bash, mcp__*]", "read write edit grep glob"),
        ("tools:\n  write: false\n  edit: false\n  bash: true", "read bash grep glob"),
        ('tools: {"*": false, read: true}', "read"),
    ],
)
def test_a_markdown_subagents_restrictions_hold(project, model, front, tools):
    project.write(".claude/agents/scout.md", f"---\ndescription: Looks.\n{front}\n---\nYou scout.")
    model.script(call(("task", {"agent": "scout", "prompt": "Look."})), say("found"), say("done"))
    assert project.flue("code", "-m", "hi", "--json", "--sandbox", "local").reply == "done"
    assert list(model.tools(1)) == tools.split()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("Fix $0, $ARGUMENTS[1] and $2.", "Fix it's, $0 b and $2."),
        ("$ARGUMENTS[1], awk's $1: $ARGUMENTS", "$0 b, awk's $1: it's '$0 b'"),
        ("$0 $1 for $0.50", "it's $0 b for $0.50"),
        ("Only $1.", "Only $0 b.\n\nit's '$0 b'"),
    ],
)
def test_a_command_takes_its_arguments_by_position_and_loses_none(project, template, message):
    project.write(".claude/commands/fix.md", template)
    flags = ["--model=flue/echo", "--json", "--sandbox=local", "--activate-command=fix"]
    assert project.flue("code", *flags, "-m", "it's '$0 b'").reply == message


def test_a_skill_for_the_user_alone_cannot_be_activated_by_the_model(project, perform):
    project.write(".claude/skills/deploy/SKILL.md", skill("deploy", "Ships.\ndisable-model-invocation: true"))
    project.write(".claude/skills/deploy/hosts.md", "The hosts.")
    refused, unknown, resource = perform(activate("deploy"), activate("x"), activate("deploy", resource="hosts.md"))
    assert ("Only the user" in refused, "deploy" in unknown, resource) == (True, False, "The hosts.")
    flags = ["--model=flue/echo", "--json", "--sandbox=local", "--activate-skill=deploy"]
    assert "The steps." in project.flue("code", *flags).reply


def test_a_subagent_cannot_widen_its_parents_sandbox(project, model):
    project.write("inner/file", "inside")
    project.agent("""
        def helper():
            use_sandbox(local())

        @agent
        def boss():
            use_sandbox(local("inner"), tools=["read"])
            use_subagent(helper)
    """)
    task = ("task", {"agent": "helper", "prompt": "Go."})
    model.script(call(task), call(read("file"), read("../agent.py"), bash("true")), say("done"))
    assert project.run().reply == "done"
    inside, outside, shell = model.said("tool", 2)
    assert inside == "1\tinside"
    assert "outside the workspace" in outside
    assert "no tool 'bash'" in shell


def test_a_subagent_that_asks_for_isolation_is_not_given_the_host(project, model):
    project.agent("""
        def helper():
            use_sandbox(isolated())

        @agent
        def boss():
            use_sandbox(local())
            use_subagent(helper)
    """)
    model.script(call(("task", {"agent": "helper", "prompt": "Go."})), say("done"))
    assert "another kind of sandbox" in project.run().error("sandbox_unavailable")
