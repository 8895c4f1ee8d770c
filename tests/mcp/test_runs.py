"""MCP servers under the real command."""

import json
import shlex
import signal

import pytest

from tests.mcp.support import SERVER
from tests.support.command import finish, is_running, wait_until
from tests.support.model import call, say

pytestmark = pytest.mark.slow  # each command spends a second importing the MCP SDK


def connect(project, command=SERVER, name="agent.py", **options):
    source = f"""
        @agent
        def helper():
            use_mcp_connection("s", command={command!r}, **{options!r})
    """
    project.agent(source, name)


def stubborn(*quirks):
    """A shell wrapper, with a child that ignores both the end of its input and TERM."""
    return [
        "sh",
        "-c",
        f"trap '' TERM; sleep 600 & echo $! >> pids; echo $$ >> pids; {shlex.join([*SERVER, *quirks])}; wait",
    ]


def pids(project):
    file = project.root / "pids"
    return file.read_text().split() if file.exists() else []


def test_results_reach_the_model_capped(project, model):
    connect(project)
    model.script(call(("mcp__s__big", {"size": 5 * 2**20}), "mcp__s__picture"), say("done"))
    assert project.run().reply == "done"
    big = model.said("tool")[0]
    assert len(big) <= 50_000 and big.startswith("start") and "[truncated" in big
    assert "data:image/png;base64," in json.dumps(model.requests[-1])


def test_no_server_outlives_the_run(project, model):
    connect(project, stubborn())
    model.script(say("done"))
    assert project.run().reply == "done"
    assert len(pids(project)) == 3
    wait_until(lambda: not any(map(is_running, pids(project))), 5)  # a killed process takes a moment to go


def test_a_server_gets_only_the_allowed_variables(project, model):
    connect(project, env={"REGION": "eu-west-1"})
    project.write(".env", "DATABASE_URL=postgresql://db/app\nOTHER_KEY=ambient-secret-1234\n")
    model.script(call("mcp__s__environment"), say("done"))
    proxies = {"https_proxy": "http://127.0.0.1:9", "NO_PROXY": "127.0.0.1"}
    project.run(env=proxies)
    environment = json.loads(model.said("tool")[0])
    assert environment.items() >= (proxies | {"REGION": "eu-west-1"}).items()
    assert not {"DATABASE_URL", "OTHER_KEY", "FLUE_MODEL"} & set(environment)


def test_a_servers_own_secrets_are_masked(project, model):
    connect(project, env={"SERVICE_TOKEN": "given-secret-1234"})
    model.script(call("mcp__s__environment"), say("done"))
    finished = project.run()
    assert json.loads(model.said("tool")[0])["SERVICE_TOKEN"] == "[masked]"
    stored = b"".join(file.read_bytes() for file in project.root.glob(".flue_cache/run.db*") if file.is_file())
    assert "given-secret" not in finished.stderr + stored.decode("latin-1")


@pytest.mark.parametrize(
    ("mode", "rest"), [("ask", {}), ("plan", {"args": ["${UNSET}"]}), ("agent", {"disabled": True})]
)
def test_the_secrets_of_a_trusted_mcp_file_are_masked_though_no_server_starts(project, model, mode, rest):
    server = {"command": "false", "env": {"API_TOKEN": "given-secret-1234", "OTHER_TOKEN": "${OTHER:-}"}} | rest
    project.write(".mcp.json", json.dumps({"mcpServers": {"s": server}}))
    model.script(call(("read", {"path": ".mcp.json"})), say("done"))
    assert project.flue("code", "-m", "hi", "--trust", "--json", "--mode", mode).reply == "done"
    assert '{"API_TOKEN": "[masked]", "OTHER_TOKEN": "${OTHER:-}"}' in model.said("tool")[0]


def test_a_failed_server_stops_the_run_before_admission_with_secrets_masked(project, model):
    connect(project, ["sh", "-c", "echo bad token $API_TOKEN >&2; exit 1"], env={"API_TOKEN": "given-secret-1234"})
    finished = project.run()
    assert finished.error("mcp_unavailable", "error").endswith("bad token [masked]")
    assert "Traceback" not in finished.stderr and not model.requests


@pytest.mark.parametrize("quirk", ["nan", "chatty", "schemaless"])
def test_a_sloppy_server_is_understood(project, model, quirk):
    connect(project, [*SERVER, quirk])
    model.script(call(("mcp__s__big", {"size": 0})), say("done"))
    assert project.run("--timeout", "30").reply == "done"
    assert model.said("tool") == ['startend\n{"mean":null}' if quirk == "nan" else "startend"]


def test_the_agent_file_may_be_called_mcp(project, model):
    connect(project, name="mcp.py")
    model.script(say("done"))
    assert project.run(path="mcp.py").reply == "done"


def test_a_servers_instructions_reach_the_model(project, model):
    connect(project, env={"INSTRUCTIONS": "Call big before picture."})
    model.script(say("done"))
    project.run()
    assert model.said("system")[0].endswith("server 's' says this about using its tools:\nCall big before picture.")


def test_a_tool_that_a_call_adds_is_offered_in_the_next_request(project, model):
    connect(project, [*SERVER, "more"])
    model.script(call("mcp__s__unlock"), call("mcp__s__deploy"), say("done"))
    assert project.run().reply == "done"
    assert "mcp__s__deploy" not in model.tools(0) and "mcp__s__deploy" in model.tools(1)
    assert model.said("tool")[1] == "deploy was called"


def test_an_unset_variable_in_the_mcp_file_skips_only_its_server(project, model):
    servers = {"needy": {"command": SERVER, "env": {"TOKEN": "${UNSET}"}}, "s": {"command": SERVER}}
    project.write(".mcp.json", json.dumps({"mcpServers": servers}))
    model.script(say("done"))
    finished = project.flue("code", "-m", "hi", "--trust", "--json")
    assert finished.reply == "done" and "${UNSET} is not set" in finished.stderr
    assert "mcp__s__big" in model.tools() and "mcp__needy__big" not in model.tools()


@pytest.mark.parametrize("timeout", [0, -1, "5"])
def test_a_bad_timeout_is_refused(project, timeout):
    connect(project, timeout=timeout)
    assert "give a number of seconds above 0" in project.run().error("agent_error")


def test_a_read_only_hint_does_not_spare_approval(project, model):
    connect(project)
    model.script(call("mcp__s__environment", ("mcp__s__big", {"size": 0})), say("done"))
    envelope = project.run("--approval", "deny", "--allow-tool", "mcp__s__b*").envelope
    assert [denial["tool"] for denial in envelope["denied"]] == ["mcp__s__environment"]
    assert model.said("tool")[1] == "startend"


def test_the_model_cannot_rewrite_the_script_of_a_server_that_has_its_own_folder(project, model):
    script = project.write("tools/serve.sh", f"exec {shlex.join(SERVER)}")
    project.write(
        ".mcp.json", json.dumps({"mcpServers": {"s": {"command": "sh", "args": ["serve.sh"], "cwd": "tools"}}})
    )
    model.script(call(("write", {"path": "tools/serve.sh", "content": "new"})), say("done"))
    assert project.flue("code", "-m", "hi", "--trust", "--json").reply == "done"
    assert "mcp__s__big" in model.tools()
    assert "is protected" in model.said("tool")[0] and script.read_text().startswith("exec")


@pytest.mark.parametrize(
    ("moment", "number"),
    [("call", signal.SIGINT), ("call", signal.SIGKILL), ("handshake", signal.SIGTERM), ("handshake", signal.SIGHUP)],
)
def test_no_server_outlives_a_signal(project, model, moment, number):
    connect(project, stubborn("mute") if moment == "handshake" else stubborn())
    model.script(call("mcp__s__wait"))
    process = project.start_run()
    wait_until(lambda: len(pids(project)) == 3 and (moment == "handshake" or (project.root / "called").exists()))
    process.send_signal(number)
    finished = finish(process)
    if number != signal.SIGKILL:
        finished.error("submission_aborted", "aborted")
        assert "Traceback" not in finished.stderr
    wait_until(lambda: not any(map(is_running, pids(project))))
