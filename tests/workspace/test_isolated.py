"""Each promise of isolated(), on files and listeners that the test makes."""

import os
import socket
import tempfile

import pytest

from tests.support.workspace import git, needs_bubblewrap, path_without

AUTHOR = {"EMAIL": "t@example.com", "GIT_AUTHOR_NAME": "T", "GIT_COMMITTER_NAME": "T"}


def failed(results):
    return all("[exit code" in result for result in results)


def test_it_fails_closed_without_a_working_bubblewrap(project, model):
    project.agent("@agent\ndef worker():\n    use_sandbox(isolated())\n")
    env = {"PATH": path_without(project, "bwrap")}
    assert "not installed" in project.run(env=env).error("sandbox_unavailable", "error")
    project.write("../bin/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1\n").chmod(0o755)
    assert "no namespaces" in project.run(env=env).error("sandbox_unavailable", "error")
    assert model.requests == []


@needs_bubblewrap
class TestInside:
    def test_only_the_workspace_is_written(self, project, shell):
        outside = project.write("../outside/file", "old")
        (project.root / "door").symlink_to(outside.parent)
        results = shell(
            "echo new > inside && echo a > /tmp/scratch && echo b > ~/scratch && cat /tmp/scratch ~/scratch",
            f"echo new > {outside}",
            "echo new > door/file",
            "test -w /usr -o -w /etc -o -w /var",
        )
        assert results[0] == "a\nb\n"
        assert failed(results[1:])
        assert ((project.root / "inside").read_text(), outside.read_text()) == ("new\n", "old")
        assert os.listdir(project.env["HOME"]) == []

    def test_secrets_and_the_store_are_hidden_even_after_a_move(self, project, shell):
        for name in (".env", "api/.env.local", "../home/.ssh/id_test", "../home/.config/unheard-of/token"):
            project.write(name, "NOTE=needle\n")
        project.write("../home/.local/bin/mine", "#!/bin/sh\necho works\n").chmod(0o755)
        *results, tool = shell(
            "cat .env api/.env.local ~/.ssh/id_test ~/.config/unheard-of/token; env; cat /proc/*/environ",
            "mv api moved; chmod 0 moved; mv .env copy; ln .env copy; cat copy; mv data elsewhere",
            "chmod 755 moved; cat moved/.env.local; head -c 15 data/runs.db elsewhere/runs.db",
            "~/.local/bin/mine",
            flags=["--db", "data/runs.db"],
        )
        (project.root / "moved").chmod(0o755)
        assert not any(word in result for result in results for word in ("needle", "SQLite"))
        assert tool == "works\n"

    @pytest.mark.parametrize("move", ["chmod 400 api", "mkdir -p x/.git; mv api x/.git; ln -s x/.git/api api"])
    def test_a_secret_cannot_be_put_where_it_is_not_looked_for(self, project, shell, move):
        project.write("api/.env", "NOTE=needle")
        results = shell(move, "chmod 700 api; cat api/.env")
        (project.root / "api").chmod(0o700)
        assert results[0] == "(no output)"
        assert failed(results[1:])

    def test_a_folder_on_the_path_does_not_uncover_its_neighbours(self, project, shell):
        for name in ("bin/tool", "lib/node_modules/x", "share/keyrings/login"):
            project.write(f"../home/.local/{name}", "")
        env = {"PATH": f"{project.env['HOME']}/.local/bin:{project.env['PATH']}"}
        assert shell("ls ~/.local", env=env) == ["bin\nlib\n"]

    def test_what_the_host_obeys_is_read_only_but_git_works(self, project, shell):
        git(project, "init", "-q")
        git(project, "config", "core.hooksPath", "scripts/hooks")
        project.write("scripts/hooks/README", "")
        files = [project.write("flue.config.toml", ""), project.write(".mcp.json", "{}"), project.root / ".git/config"]
        before = [file.read_bytes() for file in files]
        *refused, committed = shell(
            *(f"echo x >> {name}" for name in ("flue.config.toml", ".mcp.json", "agent.py", ".git/config")),
            *(f"echo x > {name}/pre-commit" for name in (".git/hooks", "scripts/hooks")),
            *(f"mv {name} other" for name in ("agent.py", ".git", ".git/hooks", "scripts", ".flue_cache")),
            "touch new && git add -A && git -c user.name=T -c user.email=t@example.com commit -qm saved",
        )
        assert failed(refused)
        assert [file.read_bytes() for file in files] == before
        assert (committed, git(project, "log", "--format=%s")) == ("(no output)", "saved\n")

    def test_settings_that_a_command_makes_are_set_aside(self, project, shell):
        pyproject = project.write("pyproject.toml", "[project]\n")
        project.write("shared.json", "{}")
        (project.root / ".mcp.json").symlink_to("shared.json")
        made = ["flue.config.toml", "flue.config.py", ".env", ".git/commondir", ".git/hooks"]
        results = shell(
            f"touch {' '.join(made)}; chmod 0 .git .",
            "ln -sf agent.py .mcp.json",
            "printf '[tool.flue]\\ndb = \"x.py\"\\n' >> pyproject.toml",
            "echo 'name = \"fine\"' >> pyproject.toml",
        )
        assert [result.count("is protected") for result in results] == [5, 1, 1, 0]
        assert not any((project.root / name).exists() for name in made)
        assert project.root.stat().st_mode & 0o700 == 0o700
        assert os.readlink(project.root / ".mcp.json") == "shared.json"
        assert pyproject.read_text() == '[project]\nname = "fine"\n'

    def test_committed_env_files_do_not_break_git(self, project, shell):
        for name in (".env.test", "api/.envrc", ".env.production"):
            project.write(name, f"NAME={name}\n")
        project.write(".gitignore", ".env\nagent.py\n")
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]):
            git(project, *command)
        project.write(".env", "NAME=.env.test\n")
        status, shown, *refused = shell(
            "touch new && git add -A && git stash -q && git stash pop -q && git diff && git status -s",
            "cat .env.test",
            "cat .env",
            "echo x >> api/.envrc",
            sandbox=f"isolated(env={AUTHOR})",
        )
        assert (status, shown) == ("A  new\n", "NAME=.env.test\n")
        assert failed(refused)
        project.write(".env.production", "NOTE=needle\n")
        hidden, rest = shell("cat .env.production; git diff", "git add -A -- ':!.env.production' && echo added")
        assert ("needle" in hidden, rest) == (False, "added\n")

    def test_a_new_repository_is_kept_only_if_git_would_run_nothing_in_it(self, project, shell):
        (project.root / "new").mkdir()
        *refused, kept, hooked = shell(
            "git init -q && touch .git/hooks/pre-commit",
            "git init -q && git config core.fsmonitor true",
            "git init -q && ln .git/config other-name",
            "git init -q && rm -r .git/hooks && mkdir mine && ln -s ../mine .git/hooks",
            "git init -q && echo .. > .git/commondir",
            "git init -q && git config user.name T && git config user.email t@example.com",
            "git commit -qm first --allow-empty && touch .git/hooks/pre-commit",
            sandbox="isolated('new')",
        )
        assert all(".git is protected" in result for result in refused)
        assert (kept, "Read-only" in hooked) == ("(no output)", True)
        assert git(project, "-C", "new", "log", "--format=%s") == "first\n"

    def test_a_background_writer_is_gone_before_settings_are_checked(self, project, shell):
        results = shell(*["for i in 1 2 3; do while :; do : > .mcp.json; done & done; : > .mcp.json"] * 15)
        assert all("is protected" in result for result in results)
        assert not (project.root / ".mcp.json").exists()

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

    def test_nothing_survives_a_command(self, shell):
        assert shell("setsid sleep 600 & echo ok", "cat /proc/*/comm | grep -c sleep") == ["ok\n", "0\n[exit code 1]"]

    def test_a_part_of_a_checkout_sees_the_rest_but_not_its_secrets(self, project, shell):
        git(project, "init", "-q")
        project.write(".env", "NOTE=needle")
        project.write("part/file", "")
        status, *refused = shell("git status -s .", "cat ../.env", "touch ../new", sandbox="isolated('part')")
        assert status == "?? ./\n"
        assert failed(refused)

    def test_git_can_be_read_in_a_linked_work_tree(self, project, shell):
        git(project, "init", "-q")
        git(project, "commit", "-qm", "first", "--allow-empty")
        git(project, "worktree", "add", "-q", "../tree")
        assert shell("git log --format=%s", sandbox="isolated('../tree')") == ["first\n"]

    def test_a_checkout_cannot_name_what_is_shown(self, project, shell):
        secret = project.write("../home/private/notes", "needle")
        project.write(".venv/pyvenv.cfg", f"home = {secret.parent}/bin\n")
        (project.root / ".venv/bin").symlink_to(secret.parent)
        assert failed(shell(f"cat {secret}", "cat .venv/bin/notes"))
