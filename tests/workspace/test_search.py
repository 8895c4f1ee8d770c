import shutil
from fnmatch import fnmatchcase

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from flue.authoring.tools import ToolError
from flue.workspace.sandboxes.globs import Glob
from tests.support.workspace import glob, grep, needs_bubblewrap, needs_ripgrep, path_without


@pytest.fixture(params=[pytest.param("ripgrep", marks=needs_ripgrep), "plain"])
def search(request, project, perform):
    env = {"PATH": path_without(project, "rg")} if request.param == "plain" else {}
    return lambda *calls: perform(*calls, env=env)


def test_grep_finds_lines(project, search):
    project.write("src/a.py", b"x = f(1)\r\ny = 22\r\n")
    project.write("src/b: c.txt", "--flag f(1)\n")
    project.write(".github/ci.yml", "y = 33\n")
    project.write("blob", b"\0y = 44\n")
    project.write(".git/x", "y = 55\n")
    *results, broken, missing = search(
        grep(r"y = \d+$"),
        grep("f(1)", literal=True, include="*.{py,js}"),
        grep("--flag", path="src"),
        grep("(?i)X =", path="src/a.py"),
        grep("nowhere"),
        grep("("),
        grep("x", path="gone"),
    )
    assert results == [
        ".github/ci.yml:1:y = 33\nsrc/a.py:2:y = 22",
        "src/a.py:1:x = f(1)",
        "src/b: c.txt:1:--flag f(1)",
        "src/a.py:1:x = f(1)",
        "No matches found.",
    ]
    assert "regex parse error" in broken
    assert "no such file" in missing


def test_a_file_with_a_nul_byte_is_searched_if_named_and_never_in_part_without_a_word(project, search):
    project.write("early.log", b"\0\nERROR here\n")
    project.write("late.log", b"ERROR early\n" + b"line\n" * 50_000 + b"\0\nERROR late\n")
    early, late, both = search(grep("ERROR", path="early.log"), grep("ERROR", path="late.log"), grep("ERROR"))
    assert (early, late) == ("early.log:2:ERROR here", "late.log:1:ERROR early\nlate.log:50003:ERROR late")
    assert both.startswith("late.log:0:[Searched only up to a NUL byte")


def test_glob_finds_files(project, search):
    for name in ("src/a.ts", "src/deep/b.ts", "src/[id].tsx", "c.ts"):
        project.write(name, "")
    results = search(
        glob("*.ts"), glob("src/*.ts"), glob("**/b.*", path="src"), glob(f"{project.root}/src/**"), glob("*.rs")
    )
    assert [result.split("\n") for result in results] == [
        ["c.ts", "src/a.ts", "src/deep/b.ts"],
        ["src/a.ts"],
        ["src/deep/b.ts"],
        ["src/[id].tsx", "src/a.ts", "src/deep/b.ts"],
        ["No files found."],
    ]


@needs_bubblewrap
def test_a_glob_with_a_folder_works_in_the_isolated_sandbox(project, perform):
    for name in ("src/a.py", "other/b.py"):
        project.write(name, "x")
    assert perform(glob("src/*.py"), grep("x", include="src/**"), sandbox="isolated()") == ["src/a.py", "src/a.py:1:x"]


def test_a_glob_never_finds_nothing_for_its_form_alone(project, perform):
    project.write("src/a.py", "")
    top, below, *refused = perform(
        glob(f"{project.root}/*.py"),
        glob(f"{project.root}/src/*.py", path="src"),
        glob("../*.py", path="src"),
        grep("agent", include="!*.md"),
    )
    assert (top, below) == ("agent.py", "src/a.py")
    assert all("A glob cannot" in result for result in refused)


@needs_ripgrep
def test_ignore_rules_from_above_hold_only_within_a_checkout(project, perform):
    for name in ("../.gitignore", ".gitignore"):
        project.write(name, "*.log\n")
    for folder in ("../plain", "part"):
        project.write(f"{folder}/a.log", "")
    assert perform(glob("*.log"), sandbox="local('../plain')") == ["a.log"]
    assert perform(glob("*.log"), sandbox="local('part')") == ["No files found."]


def test_glob_takes_odd_names(project, search):
    for name in ("app/[id]/a b.tsx", "app/é.tsx", "#notes!"):
        project.write(name, "")
    results = search(glob(r"app/\[id\]/a b.*"), glob("app/?.tsx"), glob("#*!"), glob("./app/[d-é].{ts,tsx}"))
    assert results == ["app/[id]/a b.tsx", "app/é.tsx", "#notes!", "app/é.tsx"]


def test_results_stop_at_their_limits_and_say_so(project, search):
    for number in range(1001):
        project.write(f"many/{number}.txt", "needle\n")
    project.write("wide.md", ("界" * 3000 + "\n") * 100)
    lines, files, wide = search(grep("needle"), glob("*.txt"), grep("界"))
    assert (lines.count("needle"), files.count("many/")) == (100, 1000)
    assert all(result.endswith("Narrow the pattern or the path.]") for result in (lines, files, wide))
    assert len(wide.encode()) < 50_000


def test_results_past_the_limit_are_the_first_by_path(project, search):
    names = [f"{folder:02}/{number:02}.txt" for folder in range(52) for number in range(100)]
    for name in names:
        project.write(name, b"needle\n" if name.endswith("0.txt") else b"")
    results = search(grep("needle"), grep("needle", include="[01]0.txt"), glob("*.txt"), glob("[01]?.txt"))
    expected = [
        [name for name in names if fnmatchcase(name, pattern)][:limit]
        for pattern, limit in (("*0.txt", 100), ("*/[01]0.txt", 100), ("*", 1000), ("*/[01]?.txt", 1000))
    ]
    assert [result.replace(":1:needle", "").split("\n")[:-1] for result in results] == expected


def test_what_git_ignores_is_left_out_unless_it_is_the_path(project, search):
    project.write(".gitignore", "build/\n*.log\n")
    project.write("build/out.js", "needle")
    project.write("a.log", "needle")
    assert search(glob("*.js", path="build")) == ["build/out.js"]
    results = search(glob("**/*"), grep("needle", include="*.log"), grep("needle", path="build"))
    assert results == [".gitignore\nagent.py", "No matches found.", "build/out.js:1:needle"]


def test_inner_ignore_rules_override_outer_ones(project, search):
    project.write(".gitignore", "*.log\n[broken\n/top.txt\n")
    project.write("pkg/.gitignore", "!keep.log\nout/\n")
    for name in ("top.txt", "pkg/top.txt", "pkg/keep.log", "pkg/drop.log", "pkg/out/a.txt"):
        project.write(name, "")
    assert search(glob("*.{log,txt}"), glob("*.{log,txt}", path="pkg")) == ["pkg/keep.log\npkg/top.txt"] * 2


def test_grep_shows_the_lines_around_a_match(project, search):
    project.write("a.txt", "hit\n2\nhit\n4\n5\n6\nhit")
    project.write("b.txt", "1\r\nhit\r\n")
    (result,) = search(grep("hit", context=1))
    assert result.split("\n") == [
        *("a.txt:1:hit", "a.txt-2-2", "a.txt:3:hit", "a.txt-4-4", "--", "a.txt-6-6", "a.txt:7:hit"),
        *("--", "b.txt-1-1", "b.txt:2:hit"),
    ]


@needs_ripgrep
def test_the_ripgrep_that_is_named_is_used(project, model):
    program = project.write("../my-rg", f'#!/bin/sh\n: > "$0.ran"\nexec {shutil.which("rg")} "$@"\n')
    program.chmod(0o755)
    run = project.flue("code", "--model=flue/echo", "--json", "--ripgrep", program, "-m", '/glob {"pattern": "*"}')
    assert run.reply == "agent.py"
    assert program.with_name("my-rg.ran").exists()


@given(st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "."]), min_size=1), st.text("ab.", min_size=1))
def test_a_glob_on_a_name_agrees_with_fnmatch(pieces, name):
    assume(name not in (".", ".."))
    pattern = "".join(pieces)
    assert bool(Glob(pattern).matches(f"folder/{name}")) == fnmatchcase(name, pattern)


@given(st.text("a/*?[]{},!\\-^.", max_size=20))
def test_any_glob_is_either_used_or_refused(pattern):
    try:
        assert Glob(pattern).matches("z" * 30 + "/\n") or pattern != "**"
    except ToolError as error:
        assert "glob" in str(error)


@given(st.text("ab/*?[]{},\\.", min_size=1, max_size=8), st.lists(st.text("ab", min_size=1, max_size=2), min_size=1))
def test_the_shortcuts_of_a_glob_never_lose_a_match(pattern, parts):
    assume("../" not in pattern)
    path = "/".join(parts)
    for glob_ in map(Glob, (pattern, f"{{{pattern},**/{parts[0]}/*}}", f"./{path}", f"[ab]*/**/{parts[-1]}")):
        if glob_.matches(path):
            assert any(Glob(coarse).matches(f"above/{path}") for coarse in glob_.coarse)
            assert any(fnmatchcase(parts[-1], name) for name in glob_.names)


def test_many_stars_do_not_take_for_ever():
    assert not Glob("*a" * 40 + "*b").matches("a" * 250)
