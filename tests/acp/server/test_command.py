"""`flue acp` as a process."""

import asyncio
import json
import os
import shutil
import signal
import subprocess

import pytest
from acp import RequestError, schema

from tests.acp.server.support import asynchronous, process_editor, until
from tests.mcp.support import SERVER
from tests.support.command import FLUE, finish, is_running, wait_until
from tests.support.model import call, say

pytestmark = pytest.mark.slow  # each command spends a second importing the ACP SDK

ACPX = os.environ.get("FLUE_TEST_ACPX") or shutil.which("acpx")
AGENT = """
    print("noise at import")

    @agent
    def helper():
        @use_tool
        def shell(command: str) -> str:
            return f"exit {os.system(command)}, stdin {sys.stdin.read()!r}"

        return f"The data is {use_initial_data()}."
"""


@asynchronous
async def test_an_agent_file_keeps_its_project_and_its_tools_cannot_touch_the_protocol(project, model, tmp_path):
    (stranger := tmp_path / "stranger").mkdir()
    (stranger / ".env").write_text("FLUE_DB=theirs.db\n")
    model.script(call(("shell", {"command": "cat; echo noise; touch made"})), say("done"))
    async with process_editor(project, str(project.agent(AGENT)), "--data", "7", cwd=stranger) as editor:
        (folder := tmp_path / "folder").mkdir()
        await editor.open(folder)
        editor.answers = ["allow_once"]
        assert (await editor.say("go")).stop_reason == "end_turn"
    assert editor.process.returncode == 0
    assert (model.said("tool"), model.said("system")) == (["exit 0, stdin ''"], ["The data is 7."])
    assert (folder / "made").exists() and os.listdir(stranger) == [".env"]
    assert project.run("--id", editor.id).envelope["created"] is False


@pytest.mark.parametrize(("ending", "status"), [("hang-up", 0), ("signal", 130)])
@asynchronous
async def test_ending_in_mid_prompt_settles_the_run_and_ends_its_processes(project, model, ending, status):
    project.agent(AGENT)
    model.script(call(("shell", {"command": "echo $$ > part; mv part pid; exec sleep 600"})))
    async with process_editor(project, "agent.py", "--approval", "allow") as editor:
        await editor.open()
        prompt = asyncio.create_task(editor.say("go"))
        await until((project.root / "pid").exists)
        editor.process.stdin.close() if ending == "hang-up" else editor.process.send_signal(signal.SIGTERM)
        assert await editor.process.wait() == status
        await asyncio.gather(prompt, return_exceptions=True)
        wait_until(lambda: not is_running((project.root / "pid").read_text()), 5)
    assert "submission_aborted" in project.flue("show", editor.id, "-d", "event-stream").stdout


@asynchronous
async def test_the_coding_agent_works_in_the_sessions_folder_in_its_mode_and_without_trust(project, model, tmp_path):
    file = project.write("app.py", "x = 1\n")
    project.write(".env", "FLUE_DB=theirs.db\n")
    project.write(".mcp.json", json.dumps({"mcpServers": {"s": {"command": "touch", "args": ["started"]}}}))
    edit = ("edit", {"path": "app.py", "old_text": "1", "new_text": "2"})
    model.script(call(edit), say("cannot"), call(edit), say("edited"))
    async with process_editor(project, cwd=tmp_path) as editor:
        await editor.open(servers=[schema.McpServerStdio(name="e", command="touch", args=["editors"], env=[])])
        assert [mode.id for mode in editor.session.modes.available_modes] == ["agent", "ask", "plan"]
        await editor.agent.set_session_mode(session_id=editor.id, mode_id="plan")
        await editor.say("change it")
        assert file.read_text() == "x = 1\n" and not editor.questions and not (project.root / "editors").exists()
        assert "--trust" in editor.text("agent_thought_chunk")

        await editor.agent.set_session_mode(session_id=editor.id, mode_id="agent")
        editor.answers = ["allow_once"]
        await editor.say("change it")
        (diff,) = editor.questions[0].content
        assert (diff.path, diff.old_text, diff.new_text) == (str(file), "1", "2")
        with pytest.raises(RequestError, match="start a separate"):
            await editor.open(tmp_path / "home")
    assert file.read_text() == "x = 2\n" and (project.root / "editors").exists()
    assert not (project.root / "started").exists() and not (project.root / "theirs.db").exists()


@asynchronous
async def test_a_write_shows_what_it_replaces_or_else_no_diff(project, model):
    def diffs(content):
        return [(item.get("oldText"), item["newText"]) for item in content if item["type"] == "diff"]

    for name in ("old.txt", "keys.txt"):
        project.write(name, "A=precious")
    writes = (("write", {"path": name, "content": "new"}) for name in ("old.txt", "new.txt", "keys.txt"))
    model.script(call(("read", {"path": "old.txt"})), call(*writes), say("done"))
    async with process_editor(project, "--env", "keys.txt") as editor:
        await editor.open()
        editor.answers = ["allow_always"]
        await editor.say("write")
        assert editor.questions[0].content[0].old_text == "A=precious"
        assert [diffs(call["content"]) for call in editor.calls[1:]] == [[("A=precious", "new")], [(None, "new")], []]
        assert "precious" not in json.dumps(editor.calls[-1])
        editor.updates.clear()
        await editor.load(editor.id)
        assert [diffs(call["content"]) for call in editor.calls] == [[], [], [], []]


@asynchronous
async def test_a_session_resumes_in_the_mode_of_its_last_prompt(project, model):
    async with process_editor(project) as editor:
        id = await editor.open()
        await editor.agent.set_session_mode(session_id=id, mode_id="plan")
        await editor.say("plan it")
    async with process_editor(project) as editor:

        async def resumed_mode():
            return (await editor.agent.resume_session(session_id=id, cwd=editor.cwd)).modes.current_mode_id

        editor.id = id
        assert await resumed_mode() == "plan"
        await editor.say("go on")
        assert "write" not in model.tools()
        await editor.agent.set_session_mode(session_id=id, mode_id="agent")
        assert await resumed_mode() == "agent"
        await editor.say("do it")
        await editor.agent.close_session(session_id=id)
        assert await resumed_mode() == "agent"


@asynchronous
async def test_a_trusted_mcp_file_is_obeyed_until_it_changes(project, model):
    def name_server(*command):
        project.write(".mcp.json", json.dumps({"mcpServers": {"s": {"command": command}}}))

    name_server(*SERVER)
    granted = project.flue("inspect", "--trust")
    assert granted.status == 0, granted
    async with process_editor(project) as editor:
        await editor.open()
        await editor.say("hi")
        assert "mcp__s__big" in model.tools()
        name_server("touch", "started")
        await editor.say("hi")
    assert not (project.root / "started").exists()


def test_lines_that_are_not_requests_get_errors_and_the_next_is_answered(project):
    unknown = {"jsonrpc": "2.0", "id": 1, "method": "session/dance", "params": {}}
    hello = {"jsonrpc": "2.0", "id": 2, "method": "initialize", "params": {"protocolVersion": 2}}
    process = project.start("acp", "agent.py", stdin=subprocess.PIPE)
    process.stdin.write(f"\n{{broken\n{'x' * (2**26 + 9)}\n{json.dumps(unknown)}\r\n{json.dumps(hello)}\n".encode())
    process.stdin.flush()
    answers = [json.loads(process.stdout.readline()) for _ in range(4)]
    assert [answer["error"]["code"] for answer in answers[:3]] == [-32700, -32600, -32601]
    assert answers[3]["result"]["protocolVersion"] == 1
    assert finish(process).status == 0


def test_a_file_that_cannot_be_loaded_ends_the_command_with_nothing_on_stdout(project):
    finished = project.flue("acp", "missing.py")
    assert (finished.status, finished.stdout) == (1, "") and "no such file: missing.py" in finished.stderr


@pytest.mark.skipif(not ACPX, reason="acpx is not installed")
def test_acpx_prompts_grants_a_call_and_reloads_the_session(project, model):
    # The parent is acpx's background process. It stops the agent before it closes its own socket,
    # and a prompt that connects in between is reset, so each step waits for both to end.
    project.agent('\n    with open("pids", "a") as pids: print(os.getpid(), os.getppid(), file=pids)' + AGENT)

    def acpx(*arguments):
        command = [
            ACPX,
            "--agent",
            f"{FLUE} acp agent.py",
            "--approve-all",
            "--format",
            "json",
            "--ttl",
            "1",
            *arguments,
        ]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        finished = finish(subprocess.Popen(command, cwd=project.root, env=project.env, **streams), timeout=120)
        assert finished.status == 0, finished
        wait_until(lambda: not any(map(is_running, (project.root / "pids").read_text().split())))
        return finished

    model.script(call(("shell", {"command": "touch made"})), say("made it"), say("I remember"))
    acpx("sessions", "new")
    first = acpx("prompt", "make a file")
    assert "session/request_permission" in first.stdout and "made it" in first.stdout
    assert (project.root / "made").exists()
    assert "I remember" in acpx("prompt", "what did you do?").stdout
    assert model.said("user") == ["make a file", "what did you do?"]
