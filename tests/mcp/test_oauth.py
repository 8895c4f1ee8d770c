"""Logins, through the real command."""

import copy
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.mcp.oauth_server import CLIENT_SECRET, OAuthServer
from tests.mcp.support import BROWSER, SERVER
from tests.support.command import Project, finish
from tests.support.model import call, say

pytestmark = pytest.mark.slow  # each command spends a second importing the MCP SDK

CALL = "mcp__docs__answer"
ANSWER = "you sent Bearer [masked]"


@pytest.fixture
def server(project):
    with OAuthServer() as server:
        connect(project, server.url)
        project.env["BROWSER"] = BROWSER
        yield server


@pytest.fixture(scope="module")
def first_login(tmp_path_factory):
    """A server, what it knows just after a login, and the folder that holds that login's tokens."""
    folder = tmp_path_factory.mktemp("login")
    for name in ("project/.git", "home"):
        (folder / name).mkdir(parents=True)
    with OAuthServer() as server:
        project = Project(folder / "project", folder / "home", server.origin)
        project.env["BROWSER"] = BROWSER
        log_in(project, "--url", server.url)
        names = ("access", "refresh", "issued", "grants", "presented", "scope_for_calls", "expire_after_calls")
        yield server, copy.deepcopy({name: getattr(server, name) for name in names}), state_folder(project)


@pytest.fixture
def known_server(project, first_login):
    """A server to which the user has just logged in. A login takes a second, so these tests get copies of one."""
    server, state, tokens = first_login
    vars(server).update(copy.deepcopy(state))
    shutil.copytree(tokens, state_folder(project))
    connect(project, server.url)
    project.env["BROWSER"] = BROWSER
    return server


def connect(project, url):
    project.agent(f"@agent\ndef helper():\n    use_mcp_connection('docs', url={url!r})\n")


def log_in(project, *arguments):
    finished = project.flue("mcp", "login", "docs", *arguments)
    assert (finished.status, finished.stdout) == (0, ""), finished
    return finished


def follow_advice(project, message):
    """Run the command that a message names."""
    _, *arguments = shlex.split(re.search("`(flue mcp login .*?)`", message)[1])
    assert project.flue(*arguments).status == 0


def results_of(project, model, *flags, calls=1, **options):
    model.script(*(call(CALL) for _ in range(calls)), say("done"))
    assert project.run(*flags, **options).reply == "done"
    return model.said("tool")


def state_folder(project):
    return Path(project.env["HOME"], ".local/state/flue/mcp")


def files_in(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def client_variables(server, **changes):
    values = {"CLIENT_ID": "ci", "CLIENT_SECRET": CLIENT_SECRET, "ISSUER": server.origin} | changes
    return {f"FLUE_MCP_DOCS_{name}": value for name, value in values.items()}


def test_a_run_that_needs_a_login_fails_before_anything_happens(project, model, server):
    assert "Run `flue mcp login docs`" in project.run().error("mcp_unavailable", "error")
    assert not model.requests and not server.grants
    assert project.flue("list", "--json").stdout.strip() in ("", "[]")


def test_the_command_in_the_error_cures_it(project, model, server):
    follow_advice(project, project.run().error("mcp_unavailable"))
    assert results_of(project, model) == [ANSWER]


def test_a_server_of_the_mcp_file_is_skipped_until_the_login(project, model, server):
    project.write(".mcp.json", json.dumps({"mcpServers": {"docs": {"url": server.url}}}))
    model.script(say("one"), say("two"))
    finished = project.flue("code", "-m", "hi", "--trust", "--json")
    assert finished.reply == "one" and CALL not in model.tools()
    follow_advice(project, finished.stderr)
    assert project.flue("code", "-m", "hi", "--json").reply == "two" and CALL in model.tools()


def test_an_untrusted_mcp_file_is_not_obeyed(project, server):
    project.write(".mcp.json", json.dumps({"mcpServers": {"docs": {"url": server.url}}}))
    finished = project.flue("mcp", "login", "docs")
    assert finished.status == 1 and "--trust" in finished.stderr and not server.presented


def test_tokens_are_kept_only_in_a_private_folder(project, model, server):
    login = log_in(project, "agent.py")
    model.script(call(CALL), say("done"))
    server.access.clear()
    finished = project.run("--debug", "--record", "run.jsonl", "--audit", "audit")
    assert finished.reply == "done"
    written = b"".join(file.read_bytes() for file in files_in(project.root)).decode("latin-1")
    visible = written + login.stderr + finished.stderr + json.dumps(model.requests)
    assert len(server.issued) == 4 and not [token for token in server.issued if token in visible]
    folder = state_folder(project)
    assert files_in(folder) and not [path for path in (folder, *files_in(folder)) if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("is_listening", [True, False])
def test_an_error_leaves_out_a_key_in_the_urls_path(project, server, is_listening):
    key = "Zjk4Y2Q1MTItN2E2ZS00YjM5LWE4"
    project.agent(
        f"@agent\ndef helper():\n    use_mcp_connection('docs', url='{server.origin}/s/{key}/mcp',"
        " headers={'Authorization': 'Bearer wrong'})\n"
    )
    if not is_listening:
        server.shutdown()
        server.server_close()
    finished = project.run()
    assert server.origin in finished.error("mcp_unavailable")
    assert key not in finished.stdout + finished.stderr


def test_tokens_are_bound_to_the_url(project, known_server):
    connect(project, f"{known_server.origin}/other")
    assert "needs a login" in project.run().error("mcp_unavailable")
    assert {header for path, header in known_server.presented if path == "/other"} == {None}


def test_a_token_is_refreshed_during_a_run(project, model, known_server):
    known_server.expire_after_calls = True
    assert results_of(project, model, calls=2) == [ANSWER, ANSWER]
    assert known_server.grants == ["authorization_code", "refresh_token"]


def test_concurrent_runs_refresh_only_once(project, known_server):
    known_server.access.clear()
    runs = [project.start_run("--model", "flue/echo", "--no-store") for _ in range(3)]
    assert [finish(run).envelope["outcome"] for run in runs] == ["completed"] * 3
    assert known_server.grants == ["authorization_code", "refresh_token"]


def test_a_revoked_login_names_the_command(project, known_server):
    known_server.access.clear()
    known_server.refresh.clear()
    assert re.search("login no longer works.*`flue mcp login docs`", project.run().error("mcp_unavailable"))


def test_a_call_that_needs_another_scope_names_the_command_that_adds_it(project, model, known_server):
    known_server.scope_for_calls = "write"
    follow_advice(project, results_of(project, model)[0])
    assert results_of(project, model) == [ANSWER]
    assert "read write" in known_server.access.values()


def test_logout_ends_the_login_on_both_sides(project, server):
    log_in(project, "agent.py")
    assert "logged out of" in project.flue("mcp", "logout", "docs").stderr
    stored = b"".join(file.read_bytes() for file in files_in(state_folder(project))).decode("latin-1")
    assert not server.refresh and not [token for token in server.issued if token in stored]
    assert "needs a login" in project.run().error("mcp_unavailable")


def test_a_name_that_means_two_servers_is_not_guessed(project, server):
    project.write(".mcp.json", json.dumps({"mcpServers": {"docs": {"url": f"{server.origin}/other"}}}))
    project.run()
    finished = project.flue("mcp", "login", "docs", "--trust")
    assert finished.status == 1 and "Choose one with --url" in finished.stderr and not server.grants


def test_a_token_in_a_header_that_expires_during_a_run_is_named(project, model, server):
    headers = {"Authorization": f"Bearer {server.issue('read')['access_token']}"}
    project.agent(f"@agent\ndef helper():\n    use_mcp_connection('docs', url={server.url!r}, headers={headers!r})\n")
    server.expire_after_calls = True
    assert "HTTP 401. Put a valid token in its headers" in results_of(project, model, calls=2)[1]


def test_client_credentials_serve_without_a_login(project, model, server):
    server.expire_after_calls = True
    assert results_of(project, model, calls=2, env=client_variables(server)) == [ANSWER, ANSWER]
    assert server.grants[0] == "client_credentials" and not state_folder(project).exists()


def test_a_client_secret_is_not_sent_to_an_issuer_that_only_the_server_names(project, server):
    message = project.run(env=client_variables(server, ISSUER=None)).error("mcp_unavailable")
    assert "set FLUE_MCP_DOCS_ISSUER" in message and server.origin in message and not server.grants


def test_a_wrong_client_secret_names_the_variables(project, server):
    message = project.run(env=client_variables(server, CLIENT_SECRET="wrong-secret-1234")).error("mcp_unavailable")
    assert "invalid_client" in message and "FLUE_MCP_DOCS_" in message


def test_metadata_of_another_issuer_is_refused(project, server):
    with OAuthServer() as other:
        server.metadata = other.metadata
        finished = project.flue("mcp", "login", "docs", "agent.py")
    assert finished.status == 1 and "different issuer" in finished.stderr and not other.grants


def test_a_server_without_registration_names_the_variables_for_a_client(project, server):
    del server.metadata["registration_endpoint"]
    finished = project.flue("mcp", "login", "docs", "agent.py")
    assert finished.status == 1 and "FLUE_MCP_DOCS_CLIENT_ID" in finished.stderr


@pytest.mark.parametrize(("name", "words"), [("dcos", "found no MCP server 'dcos'"), ("local", "is a program")])
def test_a_name_that_cannot_be_logged_in_to_is_refused(project, name, words):
    project.write(".mcp.json", json.dumps({"mcpServers": {"local": {"command": SERVER}}}))
    finished = project.flue("mcp", "login", name, "--trust")
    assert finished.status == 1 and words in finished.stderr


def test_a_shared_servers_token_is_masked_in_every_run(project, model, known_server):
    project.agent(f"@agent\ndef helper():\n    use_mcp_connection('docs', url={known_server.url!r}, shared=True)\n")
    model.script(lambda request: say("done") if request["messages"][-1]["role"] == "tool" else call(CALL))
    assert project.flue("batch", "agent.py", "--concurrency", "1", input='{"message": "hi"}\n' * 2).status == 0
    assert [model.said("tool", request) for request in (1, 3)] == [[ANSWER], [ANSWER]]
