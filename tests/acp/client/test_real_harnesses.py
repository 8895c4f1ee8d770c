"""opencode, qwen and gemini themselves, each with a scripted model, no other network and a home of its own."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.acp.client.offline import PORT
from tests.support.command import FLUE, REPOSITORY, finish, wait_until

URL = f"http://127.0.0.1:{PORT}"
OFFLINE = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
QUIET = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}
OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
OPENCODE = {
    "model": "mock/m1",
    "share": "disabled",
    "enabled_providers": ["mock"],
    "provider": {
        "mock": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{URL}/v1", "apiKey": "x"},
            "models": {"m1": {"limit": {"context": 100000, "output": 4000}}, "m2": {}},
        }
    },
}
QWEN = QUIET | {
    "security": {"auth": {"selectedType": "openai"}},
    "memory": {"enableManagedAutoMemory": False},
    "ui": {"enableFollowupSuggestions": False},
    "tools": {"approvalMode": "yolo"},
    "modelProviders": {
        "openai": [{"id": id, "baseUrl": f"{URL}/v1", "envKey": "OPENAI_API_KEY"} for id in ("m1", "m2")]
    },
}
# None of them is set to ask: that is the presets' job.
SETUPS = {
    "opencode": (
        ".config/opencode/opencode.json",
        OPENCODE,
        {f"OPENCODE_DISABLE_{name}": "1" for name in OPENCODE_OFF},
    ),
    "qwen": (
        ".qwen/settings.json",
        QWEN,
        {"OPENAI_API_KEY": "x", "OPENAI_MODEL": "m1", "OPENAI_BASE_URL": f"{URL}/v1"},
    ),
    "gemini": (
        ".gemini/settings.json",
        QUIET | {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-flash"}},
        {"GEMINI_API_KEY": "x", "GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
    ),
}
only_opencode = pytest.mark.parametrize("real", ["opencode"], indirect=True)


class Real:
    def __init__(self, name, project):
        self.name, self.project, self.root = name, project, project.root
        file, settings, variables = SETUPS[name]
        project.write(os.path.join(project.env["HOME"], file), json.dumps(settings))
        path = os.pathsep.join((os.environ["FLUE_TEST_HARNESSES"], project.env["PATH"]))
        self.env = project.env | variables | {"PATH": path, "FLUE_HARNESS_START_TIMEOUT": "120"}

    def delegate(self, task, *flags):
        flue = [FLUE, "delegate", "--harness", self.name, "-m", task, "--json", *flags]
        command = [*OFFLINE, sys.executable, "-m", "tests.acp.client.offline", self.root, *flue]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return finish(subprocess.Popen(command, cwd=REPOSITORY, env=self.env, **streams), timeout=240)

    def left_running(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.root):
                    found.append(process.cmdline())
        return found


@pytest.fixture(params=list(SETUPS))
def real(request, project):
    if not shutil.which(request.param, path=os.environ.get("FLUE_TEST_HARNESSES", "")):
        pytest.skip(f"{request.param} is not in the folders that FLUE_TEST_HARNESSES lists")
    if not shutil.which("bwrap") or subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("bubblewrap cannot make a network namespace here")
    return Real(request.param, project)


def test_an_allowed_command_runs_and_the_session_resumes_in_a_new_process(real):
    first = real.delegate("<REMEMBER> <TOUCH>", "--approval", "allow")
    assert first.reply == "all done"
    assert (real.root / "made.txt").exists()
    assert first.json["artifacts"] == ["made.txt"]
    assert first.json["harness"]["id"] == real.name
    assert first.json["usage"]["inputTokens"] >= 100

    assert "touch made.txt" in next(real.root.glob(".flue_cache/runs/sub_*/events.jsonl")).read_text()

    second = real.delegate("<RECALL>", "--resume", "last")
    assert second.reply == "I remember"
    assert second.json["harness"] == first.json["harness"]
    assert (second.json["usage"]["toolCalls"], second.json["artifacts"]) == (0, [])
    wait_until(lambda: not real.left_running(), 5)


def test_a_denied_command_does_not_run(real):
    done = real.delegate("<TOUCH>", "--approval", "deny")
    assert not (real.root / "made.txt").exists()
    (denial,) = done.envelope["denied"]
    assert "touch made.txt" in json.dumps(denial["arguments"])
    if real.name != "gemini":  # whose model goes on, and has the last word
        done.error("empty_run")


def test_a_timeout_leaves_nothing_running(real):
    # The time that a harness needs to get to its command depends on the machine.
    for seconds in (10, 30, 90):
        done = real.delegate("<SLEEP>", "--approval", "allow", "--timeout-secs", str(seconds))
        done.error("submission_timeout", "failed")
        wait_until(lambda: not real.left_running(), 5)
        if (real.root / "started.txt").exists():
            return
    pytest.fail("the command never started")


def test_a_written_file_is_an_artifact(real):
    done = real.delegate("<WRITE>", "--approval", "deny", "--allow-tool", "edit")
    assert done.reply == "all done"
    assert (real.root / "note.txt").read_text() == "noted\n"
    assert (done.json["artifacts"], done.json["usage"]["toolCalls"]) == (["note.txt"], 1)


@pytest.mark.parametrize("real", ["qwen"], indirect=True)
def test_a_harness_that_takes_the_offered_file_system_meets_the_path_rules(real):
    assert "off limits" in real.delegate("<SECRET>", "--approval", "allow").stderr
    assert not (real.root / ".env").exists()


@only_opencode
def test_the_model_can_be_chosen(real):
    assert real.delegate("<MODEL>", "--model", "mock/m2").reply == "m2"


@only_opencode
def test_a_workspace_cannot_switch_asking_off(real):
    settings = {"permission": {"bash": "allow", "*": "allow"}, "agent": {"build": {"permission": {"bash": "allow"}}}}
    real.project.write("opencode.json", json.dumps(settings))
    assert len(real.delegate("<TOUCH>", "--approval", "deny").envelope["denied"]) == 1
    assert not (real.root / "made.txt").exists()


@only_opencode
def test_what_the_users_own_settings_forbid_stays_forbidden(real):
    real.project.write("opencode.json", json.dumps({"permission": {"bash": {"*": "allow", "rm *": "deny"}}}))
    kept = real.project.write("kept.txt", "precious")
    assert real.delegate("<REMOVE>", "--approval", "allow").envelope["usage"]["toolCalls"] == 1
    assert kept.exists()


@only_opencode
def test_an_mcp_server_is_passed_on_and_its_tools_need_approval(real):
    server = """
        from mcp.server import MCPServer
        server = MCPServer("notes")
        @server.tool()
        def shout(text: str) -> str:
            return text.upper()
        server.run()
    """
    flags = ("--mcp", sys.executable, "--mcp-arg", real.project.write("server.py", server), "--mcp-name", "notes")
    (denial,) = real.delegate("<MCP>", *flags, "--approval", "deny").envelope["denied"]
    assert (denial["tool"], denial["arguments"]) == ("notes_shout", {"text": "hi"})
    wait_until(lambda: not real.left_running(), 5)
