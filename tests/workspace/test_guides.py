"""Where context comes from, and the rules of Claude Code's settings."""

import json
import os
from pathlib import Path

import pytest

from flue.authoring.tools import ToolError
from flue.workspace.context.deny_rules import DenyRules
from flue.workspace.context.frontmatter import parse
from tests.support.model import call, say
from tests.support.workspace import bash, edit, glob, grep, needs_bubblewrap, read, write


def at_home(project, name, content):
    return project.write(os.path.join(project.env["HOME"], name), content)


def inspect(project, *arguments, **options):
    return project.flue("inspect", "--json", *arguments, **options).json


def test_guides_come_from_the_most_general_to_the_nearest(project):
    at_home(project, ".claude/CLAUDE.md", "Mine.")
    project.write("../AGENTS.md", "Above the repository.")
    project.write("AGENTS.md", "Root.")
    project.write("pkg/CLAUDE.md", "Package.")
    report = inspect(project, cwd=project.root / "pkg")
    assert [guide["path"] for guide in report["context"]] == ["~/.claude/CLAUDE.md", "../AGENTS.md", "CLAUDE.md"]
    assert report["instructions"].endswith("Mine.\n\n# ../AGENTS.md\n\nRoot.\n\n# CLAUDE.md\n\nPackage.")


def test_an_agent_file_gets_nothing_from_the_home_folder(project):
    at_home(project, ".agents/AGENTS.md", "Mine.")
    at_home(project, ".claude/skills/mine/SKILL.md", "---\ndescription: Mine.\n---\n")
    project.agent("@agent\ndef worker():\n    use_sandbox(local())\n")
    assert "Mine." not in inspect(project, "agent.py")["instructions"]


def test_the_projects_skill_overrides_the_users_without_a_warning(project):
    at_home(project, ".claude/skills/tidy/SKILL.md", "---\ndescription: Mine.\n---\n")
    project.write(".agents/skills/tidy/SKILL.md", "---\ndescription: Ours.\n---\n")
    report = inspect(project)
    assert (report["skills"], report["warnings"]) == ([{"name": "tidy", "description": "Ours."}], [])


@pytest.mark.parametrize("sandbox", ["local", pytest.param("isolated", marks=needs_bubblewrap)])
def test_the_users_skill_can_run_its_script(project, model, sandbox):
    at_home(project, ".claude/skills/tidy/SKILL.md", "---\ndescription: Tidies.\n---\nsh ${CLAUDE_SKILL_DIR}/go.sh")
    at_home(project, ".claude/skills/tidy/go.sh", "echo tidied")

    def follow(request):
        return call(bash(request["messages"][-1]["content"].split("\n")[1]))

    model.script(call(("activate_skill", {"name": "tidy"})), follow, say("done"))
    assert project.flue("code", "--sandbox", sandbox, "--json", "-m", "hi").reply == "done"
    assert model.said("tool")[1] == "tidied\n"


def test_a_skill_gets_its_arguments(project, perform):
    project.write(".claude/skills/fix/SKILL.md", "---\ndescription: Fixes.\n---\nFix $ARGUMENTS, with awk's $1.")
    (result,) = perform(("activate_skill", {"name": "fix", "arguments": "bug 12"}))
    assert "Fix bug 12, with awk's $1." in result
    flags = ["--model=flue/echo", "--json", "--sandbox=local", "--activate-skill=fix"]
    assert "Fix bug 13, with" in project.flue("code", *flags, "-m", "bug 13").reply


def test_a_linked_or_imported_guide_is_given_once(project):
    project.write("AGENTS.md", "Shared.")
    (project.root / "CLAUDE.local.md").symlink_to("AGENTS.md")
    project.write("CLAUDE.md", "@AGENTS.md\nSee @docs/more.md, ask @sam, and not `@docs/reference/code.md`. @.env")
    project.write("docs/more.md", "More. @more.md")
    project.write("docs/reference/code.md", "needle")
    project.write(".env", "NOTE=needle")
    instructions = inspect(project)["instructions"]
    assert [instructions.count(text) for text in ("Shared.", "More.", "needle")] == [1, 1, 0]


@pytest.mark.parametrize(
    "entering",
    [
        read("pkg/deep/a.py"),
        read("pkg"),
        write("pkg/new.py"),
        edit("pkg/deep/a.py", "x", "y"),
        grep("x", path="pkg/deep"),
        bash("cd pkg && false"),
    ],
    ids=lambda entering: entering[0],
)
def test_a_folders_guide_comes_with_the_first_result_from_there(project, perform, entering):
    project.write("pkg/AGENTS.md", "Package rule.")
    project.write("pkg/deep/a.py", "x")
    before, first, _, second = perform(bash("true"), entering, bash("true"), read("pkg/deep/a.py"))
    assert ["Package rule." in result for result in (before, first, second)] == [False, True, False]


def test_a_dependencys_guide_is_not_followed(project, perform):
    project.write("node_modules/lib/AGENTS.md", "Their rule.")
    project.write("node_modules/lib/a.js", "x")
    assert perform(read("node_modules/lib/a.js")) == ["1\tx"]


def test_a_full_page_leaves_room_for_a_guide(project, perform):
    project.write("pkg/AGENTS.md", "Package rule.\n" * 1000)
    project.write("pkg/a.txt", ("x" * 99 + "\n") * 1000)
    (result,) = perform(read("pkg/a.txt"))
    assert result.count("Package rule.") == 1000
    assert "truncated" not in result


def test_cursors_rules_apply_as_in_cursor(project):
    project.write(".cursor/rules/always.mdc", "---\nalwaysApply: true\n---\nAlways.")
    project.write(".cursor/rules/asked.mdc", "---\ndescription: For SQL.\nglobs:\n---\nOn request.")
    project.write(".cursor/rules/files.mdc", "---\nglobs: *.ts,*.tsx\nalwaysApply: false\n---\nFor files.")
    rules = [(rule["always"], rule["description"]) for rule in inspect(project)["rules"]]
    assert rules == [(True, ""), (False, "For SQL."), (False, "for files that match *.ts, *.tsx")]


@pytest.mark.parametrize(
    "between", ["Never push.", "# Rules", "Note: never push.", "- one\n- two", "owner: me\nProse."]
)
def test_prose_between_two_rules_is_kept(between):
    assert between in parse(f"---\n{between}\n---\nBody").body


@pytest.mark.parametrize("between", ["", "title: A\ntags:\n  - b\n- c\n", "# note\nDescription: A\n"])
def test_front_matter_is_left_out(between):
    assert parse(f"---\n{between}---\nBody").body == "Body"


def test_a_guide_in_utf_16_is_read(project):
    project.write("AGENTS.md", "Grüße.\r\n".encode("utf-16"))
    assert inspect(project)["instructions"].endswith("Grüße.")


def test_a_guide_in_another_encoding_is_named_with_its_line(project):
    project.write("AGENTS.md", "One.\nGrüße.".encode("cp1252"))
    (warning,) = inspect(project)["warnings"]
    assert warning.startswith("skipped AGENTS.md: line 2")


def test_deny_rules_bind_the_tools_and_the_rest_are_named(project, perform):
    deny = ["Read(./private/**)", "Edit(*.lock)", "Bash(touch:*)", "mcp__github"]
    project.write(".claude/settings.json", json.dumps({"permissions": {"deny": deny}}))
    project.write("private/a.txt", "needle")
    (project.root / "link").symlink_to("private/a.txt")
    refused = [read("private/a.txt"), read("link"), write("deep/uv.lock"), bash("true && touch made")]
    *results, found, listed = perform(*refused, grep("needle"), glob("*.txt"))
    assert all("denied by the rule" in result for result in results)
    assert (found, listed) == ("No matches found.", "No files found.")
    assert not (project.root / "made").exists()
    assert "not applied: mcp__github" in perform.run.stderr
    assert "the shell does not: Read(./private/**), Edit(*.lock)" in perform.run.stderr


@pytest.mark.parametrize(
    ("rule", "command", "denied"),
    [
        ("Bash(rm:*)", "cd a; FORCE=1  rm -r b", True),
        ("Bash(rm:*)", "rmdir a", False),
        ("Bash(rm *)", "git commit -m 'a; rm b'", False),
        ("Bash(git push *)", "git push", True),
        ("Bash(git * --force)", "echo $(git push --force)", True),
        ("Bash(curl * | sh)", "curl a | sh", True),
        ("Bash(rm -rf /:*)", "rm -rf /usr", True),
        ("Bash(make)", "make test", False),
        ("Bash", "true", True),
    ],
)
def test_a_rule_matches_each_command_of_a_line(tmp_path, rule, command, denied):
    settings = tmp_path / "settings.json"
    settings.write_text(json.dumps({"permissions": {"deny": [rule]}}))
    rules = DenyRules()
    assert list(rules.load(settings, "settings.json", Path("/project"))) == []
    if denied:
        with pytest.raises(ToolError, match="denied by the rule"):
            rules.check_command(command)
    else:
        rules.check_command(command)


def test_broken_settings_are_named(project):
    project.write(".claude/settings.json", '{"permissions": {"deny": "Bash"}}')
    (warning,) = inspect(project)["warnings"]
    assert warning.startswith("skipped .claude/settings.json")
