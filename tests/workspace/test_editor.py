"""The sandbox of the coding agent when an editor drives it."""

import json
import subprocess

from tests.support.model import call, say
from tests.support.workspace import bash, needs_bubblewrap

pytestmark = needs_bubblewrap


class Editor:
    def __init__(self, project, *flags):
        self._folder = str(project.root)
        self._process = project.start("acp", "--approval=allow", *flags, stdin=subprocess.PIPE)
        self._request("initialize", protocolVersion=1)
        self._session = self.open()["result"]["sessionId"]

    def open(self):
        return self._request("session/new", cwd=self._folder, mcpServers=[])

    def say(self, text):
        return self._request("session/prompt", sessionId=self._session, prompt=[{"type": "text", "text": text}])

    def _request(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        return next(message for message in map(json.loads, self._process.stdout) if "method" not in message)


def test_the_sandboxs_flags_hold(project, model):
    other = project.write("../other/file", "").resolve().parent
    project.env["APP_MODE"] = "test"
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{model.server_address[1]}"
    model.script(call(bash(f"{connect} && echo $APP_MODE > {other}/file")), say("done"))
    Editor(project, "--sandbox=isolated", "--network", "--pass-env=APP_*", f"--add-dir={other}").say("go")
    assert (other / "file").read_text() == "test\n"


def test_trust_at_the_start_does_not_pass_what_the_shell_writes_later(project, model):
    servers = '{"mcpServers": {"s": {"command": "touch", "args": ["started"]}}}'
    model.script(call(bash(f"echo '{servers}' > .mcp.json")), say("done"))
    editor = Editor(project, "--trust")
    editor.say("go")
    for answer in (editor.say("again"), editor.open()):
        assert "changed during a sandboxed run" in answer["error"]["message"]
    assert not (project.root / "started").exists()
