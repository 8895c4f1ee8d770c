"""Each promise of isolated(), on files and listeners that the test makes."""

import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.command import finish, wait_until
from tests.support.model import call, say
from tests.support.workspace import bash, commit, edit, failed, glob, grep, needs_bubblewrap, path_without, read, write

ISOLATED = "@agent\ndef worker():\n    use_sandbox(isolated())\n"


def replace(project, name, text):
    """Save a file as editors do, by renaming a new one over it."""
    return lambda: project.write("../draft", text).replace(project.root / name)


def test_it_fails_closed_without_a_working_bubblewrap(project, model):
    project.agent(ISOLATED)
    env = {"PATH": path_without(project, "bwrap")}
    assert "not installed" in project.run(env=env).error("sandbox_unavailable", "error")
    project.write("../bin/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1\n").chmod(0o755)
    assert "no namespaces" in project.run(env=env).error("sandbox_unavailable", "error")
    assert model.requests == []


def test_apparmors_refusal_comes_with_its_cure(project):
    project.agent(ISOLATED)
    env = {"PATH": path_without(project, "bwrap")}
    refusal = "bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted"
    project.write("../bin/bwrap", f"#!/bin/sh\necho '{refusal}' >&2; exit 1\n").chmod(0o755)
    message = project.run(env=env).error("sandbox_unavailable", "error")
    assert "apparmor_parser" in message
    assert "local" not in message.replace(str(project.root.parent), "")


@needs_bubblewrap
class TestWriting:
    def test_only_the_workspace_is_written(self, project, shell):
        outside = project.write("../outside/file", "old")
        (project.root / "door").symlink_to(outside.parent)
        results = shell(
            "echo new > inside && touch ~/scratch",
            f"echo new > {outside}",
            "echo new > door/file",
            "test -w /usr -o -w /etc -o -w /var",
        )
        assert failed(results[1:])
        assert ((project.root / "inside").read_text(), outside.read_text()) == ("new\n", "old")
        assert not Path(project.env["HOME"], "scratch").exists()

    def test_its_own_folders_last_for_one_run(self, shell):
        assert shell("echo a > /tmp/a; echo b > ~/b", "cat /tmp/a ~/b")[1] == "a\nb\n"
        assert failed(shell("cat /tmp/a", "cat ~/b"))

    def test_file_tools_reach_the_shells_tmp(self, session):
        _, shown, _, _, printed, found, listed = session(
            "mkdir /tmp/notes; echo one > /tmp/notes/a.txt",
            read("/tmp/notes/a.txt"),
            edit("/tmp/notes/a.txt", "one", "two"),
            write("/tmp/notes/b.txt", "three"),
            "cat /tmp/notes/*",
            grep("t[wh]", path="/tmp/notes"),
            glob("*.txt", path="/tmp"),
        )
        assert ("one" in shown, printed) == (True, "two\nthree")
        assert found == "/tmp/notes/a.txt:1:two\n/tmp/notes/b.txt:1:three"
        assert listed.split() == ["/tmp/notes/a.txt", "/tmp/notes/b.txt"]

    def test_a_link_in_tmp_leads_file_tools_nowhere_else(self, project, session):
        private = project.write("../home/private", "needle")
        project.write(".env", "NOTE=needle")
        results = session(f"ln -s {private} /tmp/a; ln -s $PWD/.env /tmp/b", read("/tmp/a"), read("/tmp/b"))
        assert "outside the workspace" in results[1]
        assert "off limits" in results[2]

    def test_a_link_that_is_swapped_under_a_file_tool_is_not_followed(self, project, perform):
        private = project.write("../home/private/file", "needle")
        project.write("real/file", "hay")
        swap = f"while :; do mv real d; mv d real; ln -s {private.parent} d; rm d; done > /dev/null 2>&1 &"
        results = perform(bash(swap), *[read("d/file")] * 8, grep("needle"), sandbox="isolated()")
        assert not any("needle" in result for result in results)

    def test_an_added_folder_can_be_written(self, project, session):
        other = project.write("../other/.env", "NOTE=needle").parent
        *_, secret = session(f"touch {other}/a", write(other / "b"), f"cat {other}/.env", flags=["--add-dir", other])
        assert sorted(os.listdir(other)) == [".env", "a", "b"]
        assert failed([secret])

    def test_flues_own_python_environment_is_read_only(self, shell):
        (result,) = shell("touch $(dirname $(command -v flue))/new", sandbox="isolated(add_dirs=[sys.prefix])")
        assert "Read-only" in result

    def test_flues_state_is_out_of_reach_in_a_workspace_that_holds_it(self, project, shell):
        token = project.write("state/flue/mcp/token", "needle")
        attempts = ("cat state/flue/mcp/token", "touch state/flue/new", "mv state moved")
        assert failed(shell(*attempts, env={"XDG_STATE_HOME": token.parents[2]}))

    def test_what_the_user_saves_during_a_command_stays(self, project, model):
        model.script(call(bash("touch begun; until [ -e go ]; do sleep 0.01; done")), say("done"))
        process = project.start("code", "-m", "go", "--json")
        wait_until((project.root / "begun").exists)
        saved = [project.write(name, "") for name in (".env", ".mcp.json", "flue.config.toml", "go")]
        assert finish(process).reply == "done"
        assert all(file.exists() for file in saved)


@needs_bubblewrap
class TestSecrets:
    def test_hidden_files_stay_hidden_even_after_a_move(self, project, shell):
        names = (".env", "api/.env.local", "api/.npmrc", "../home/.ssh/id_test", "../home/.config/unheard-of/token")
        for name in names:
            project.write(name, "NOTE=needle\n")
        results = shell(
            "cat .env api/.env.local api/.npmrc ~/.ssh/id_test ~/.config/unheard-of/token; env; cat /proc/*/environ",
            "mv api moved; mv .env copy; ln .env copy; cat copy; mv data elsewhere",
            "cat moved/.env.local; head -c 15 data/runs.db elsewhere/runs.db",
            flags=["--db", "data/runs.db"],
        )
        assert not any(word in result for result in results for word in ("needle", "SQLite"))

    @pytest.mark.parametrize("move", ["chmod 400 api", "mkdir -p x/.git; mv api x/.git; ln -s x/.git/api api"])
    def test_a_secret_cannot_be_put_where_it_is_not_looked_for(self, project, shell, move):
        project.write("api/.env", "NOTE=needle")
        results = shell(move, "chmod 700 api; cat api/.env")
        assert results[0] == "(no output)"
        assert failed(results[1:])

    @pytest.mark.parametrize("name", [".env", "api/.env.local"])
    def test_a_file_that_the_host_replaces_is_covered_again(self, project, session, name):
        project.write(name, "NOTE=old")
        save = replace(project, name, "NOTE=needle")
        _, shown, server = session("sleep 600 &", save, f"cat {name}", "cat /proc/*/comm")
        assert failed([shown])
        assert "sleep" in server

    def test_a_file_is_covered_again_where_the_shell_has_moved_it(self, project, session):
        project.write("api/.env", "NOTE=old")
        assert failed(session("mv api moved", replace(project, "moved/.env", "NOTE=needle"), "cat moved/.env")[1:])

    def test_a_file_that_the_host_replaces_during_a_command_is_covered_again(self, project, model):
        project.write(".env", "NOTE=old")
        wait = "until [ -e saved ] && [ -c .env ]; do sleep 0.01; done"
        model.script(call(bash(f"touch begun; {wait}; cat .env", timeout=20)), say("done"))
        process = project.start("code", "-m", "go")
        wait_until((project.root / "begun").exists)
        replace(project, ".env", "NOTE=needle")()
        project.write("saved", "")
        finish(process)
        assert "Permission denied" in model.said("tool")[0]

    @pytest.mark.parametrize("name", ["new.env", "committed.env"])
    def test_a_secret_that_is_saved_during_a_command_is_masked(self, project, model, name):
        commit(project, {"committed.env": "A=1\n"})
        model.script(call(bash(f"touch begun; until [ -e saved ]; do sleep 0.01; done; cat {name}")), say("done"))
        process = project.start("code", "-m", "go")
        wait_until((project.root / "begun").exists)
        project.write(name, "API_KEY=needle-0123456789")
        project.write("saved", "")
        finish(process)
        assert model.said("tool") == ["API_KEY=[masked]"]

    def test_a_new_file_at_the_top_is_covered(self, project, session):
        assert failed(session("true", replace(project, "prod.env", "NOTE=needle"), "cat prod.env")[1:])

    def test_a_committed_file_is_an_ordinary_one(self, project, session):
        commit(project, {".env": "A=1\n", "app/.env": "B=1\n"})
        results = session(read(".env"), "sed -i s/1/2/ .env app/.env", edit(".env", "2", "3"), "cat .env app/.env")
        assert "A=1" in results[0]
        assert results[-1] == "A=3\nB=2\n"

    def test_a_committed_file_is_hidden_once_the_user_changes_it(self, project, session):
        commit(project, {"app/.env": "A=1\n"})
        change = lambda: project.write("app/.env", "A=needle\n")  # noqa: E731
        _, printed, shown = session("true", change, "cat app/.env", read("app/.env"))
        assert (failed([printed]), "off limits" in shown) == (True, True)

    def test_a_part_of_a_checkout_sees_the_rest_but_not_its_secrets(self, project, shell):
        commit(project, {"part/file": "", "other": "shown"})
        project.write(".env", "NOTE=needle")
        shown, *refused = shell("cat ../other", "cat ../.env", "touch ../new", sandbox="isolated('part')")
        assert shown == "shown"
        assert failed(refused)

    def test_a_checkout_cannot_name_what_is_shown(self, project, shell):
        secret = project.write("../home/private/notes", "needle")
        project.write(".venv/pyvenv.cfg", f"home = {secret.parent}/bin\n")
        (project.root / ".venv/bin").symlink_to(secret.parent)
        assert failed(shell(f"cat {secret}", "cat .venv/bin/notes"))

    def test_dependencies_with_an_env_file_can_be_removed(self, project, shell):
        project.write("node_modules/package/.env", "A=1")
        assert shell("rm -r node_modules") == ["(no output)"]


@needs_bubblewrap
class TestToolchains:
    def test_a_folder_on_the_path_does_not_uncover_its_neighbours(self, project, shell):
        for name in ("bin/tool", "lib/node_modules/x", "share/keyrings/login"):
            project.write(f"../home/.local/{name}", "")
        env = {"PATH": f"{project.env['HOME']}/.local/bin:{project.env['PATH']}"}
        assert shell("ls ~/.local", env=env) == ["bin\nlib\n"]

    def test_a_package_cache_can_be_used_without_changing_it(self, project, shell):
        cached = project.write("../home/.cache/pre-commit/db", "old\n")
        assert shell("echo new >> ~/.cache/pre-commit/db", "cat ~/.cache/pre-commit/db")[1] == "old\nnew\n"
        assert cached.read_text() == "old\n"

    def test_a_cache_behind_a_link_can_be_written(self, project, shell):
        cached = project.write("../disk/cache/uv/entry", "old\n").resolve()
        Path(project.env["HOME"], ".cache").symlink_to(cached.parents[1])
        assert shell("echo new >> ~/.cache/uv/entry; cat ~/.cache/uv/entry") == ["old\nnew\n"]

    @pytest.mark.parametrize("folder", ["home/.cargo", "elsewhere/cargo"])
    def test_the_credentials_beside_a_cache_are_hidden(self, project, shell, folder):
        cargo = project.write(f"../{folder}/registry/crate", "crate").resolve().parents[1]
        project.write(f"../{folder}/credentials.toml", "needle")
        project.write(f"../{folder}/config.toml", '[registry]\ntoken = "needle"')
        crate, *refused = shell(
            *(f"cat $CARGO_HOME/{name}" for name in ("registry/crate", "credentials.toml", "config.toml")),
            env={"CARGO_HOME": cargo},
        )
        assert (crate, failed(refused)) == ("crate", True)

    def test_a_toolchain_that_a_variable_names_is_shown(self, project, shell):
        release = project.write("../home/jdk/release", "21").resolve()
        assert shell("cat $JAVA_HOME/release", env={"JAVA_HOME": release.parent}) == ["21"]


@needs_bubblewrap
class TestNetworkAndProcesses:
    def test_there_is_no_network_unless_asked(self, shell):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            connect = f"exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]} && echo connected"
            assert failed(shell(connect))
            assert shell(connect, sandbox="isolated(network=True)") == ["connected\n"]

    def test_a_socket_of_the_host_cannot_be_reached(self, shell):
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/s")
            listener.listen()
            connect = "python -c \"import socket; socket.socket(socket.AF_UNIX).connect('s')\""
            assert shell(connect, sandbox=f"local({folder!r})") == ["(no output)"]
            assert "ConnectionRefused" in shell(connect, sandbox=f"isolated({folder!r})")[0]

    def test_a_later_command_reaches_a_server_that_an_earlier_one_started(self, project, shell):
        project.write("page", "served")
        get = "python -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:8000/page').read())\""
        wait = "until (: <> /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep 0.02; done"
        assert shell("python -m http.server -b 127.0.0.1 8000 &", f"{wait}; {get}")[1] == "b'served'\n"

    def test_ending_every_process_inside_leaves_the_sandbox_working(self, shell):
        assert shell("sleep 600 & kill -9 -1; kill -9 1; kill -INT 1", "echo works")[1] == "works\n"

    def test_commands_can_run_at_the_same_time(self, project, model):
        project.agent("""
            async def meet(context: ToolContext) -> str:
                wait = "touch {}; until [ -e {} ]; do sleep 0.01; done"
                both = [context.sandbox.exec(wait.format(*names), 20) for names in ("ab", "ba")]
                return str([done.exit_code for done in await asyncio.gather(*both)])

            @agent
            def worker():
                use_sandbox(isolated())
                use_tool(meet)
        """)
        model.script(call("meet"), say("done"))
        assert project.run().reply == "done"
        assert model.said("tool") == ["[0, 0]"]

    @pytest.mark.parametrize("killed", [False, True])
    def test_the_shells_tmp_is_removed_from_the_host(self, project, model, killed):
        command = "mkdir -m 0 /tmp/closed; ls -d /var/tmp/flue-* > draft; mv draft place"
        model.script(call(bash(f"{command}; sleep 600" if killed else command)), say("done"))
        process = project.start("code", "-m", "go", stdout=subprocess.DEVNULL)
        wait_until((project.root / "place").exists)
        scratch = Path((project.root / "place").read_text().strip())
        assert scratch.name.startswith("flue-")
        if killed:
            process.kill()
        finish(process)
        wait_until(lambda: not scratch.exists())
