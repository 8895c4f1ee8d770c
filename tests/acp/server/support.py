"""An editor, made of the official SDK's client."""

import asyncio
import functools
import json
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

import acp
from acp import schema
from msgspec.structs import replace

from flue._util import stdio
from flue.acp.server.agents import ServedAgent
from flue.acp.server.server import serve
from flue.acp.server.transport import StdioTransport
from flue.authoring.agent import as_agent
from flue.authoring.render import Limits
from flue.project.config import Project
from flue.runner.runner import Runner
from flue.runtime.options import RunOptions
from flue.runtime.policy import Policy
from tests.support.command import FLUE


def asynchronous(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 120))

    return run


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


class Editor:
    def __init__(self, transport, cwd):
        self.cwd = str(cwd)
        self.updates = []
        self.questions = []
        self.forms = []
        self.answers = []
        """For each permission request: the kind of option to choose, an exception, or an event to wait for."""
        self.agent = acp.connect_to_agent(self, transport, observers=[self._observe], use_unstable_protocol=True)

    def _observe(self, event):
        if event.message.get("method") == "session/update":
            schema.SessionNotification.model_validate(event.message["params"])
            self.updates.append(event.message["params"]["update"])

    async def session_update(self, **_):
        pass

    async def request_permission(self, tool_call, options, **_):
        self.questions.append(tool_call)
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        if isinstance(answer, asyncio.Event):
            await answer.wait()
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())
        chosen = next((option.option_id for option in options if option.kind == answer), answer)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=chosen))

    async def create_elicitation(self, message, **_):
        self.forms.append(message)
        if (answer := self.answers.pop(0)) is None:
            return schema.DeclineElicitationResponse(action="decline")
        return schema.AcceptElicitationResponse.model_validate({"action": "accept", "content": {"answer": answer}})

    async def open(self, cwd=None, servers=()):
        self.session = await self.agent.new_session(cwd=str(cwd or self.cwd), mcp_servers=list(servers))
        self.id = self.session.session_id
        return self.id

    async def load(self, id):
        await self.agent.load_session(cwd=self.cwd, session_id=id, mcp_servers=[])
        self.id = id

    async def say(self, *blocks):
        self.updates.clear()
        prompt = [schema.TextContentBlock(text=block) if isinstance(block, str) else block for block in blocks]
        return await self.agent.prompt(session_id=self.id, prompt=prompt)

    def of(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.of(kind))

    @property
    def calls(self):
        """Each tool call as the editor last saw it."""
        calls = {update["toolCallId"]: dict(update) for update in self.of("tool_call")}
        for update in self.of("tool_call_update"):
            calls[update["toolCallId"]].update(update)
        return list(calls.values())


@asynccontextmanager
async def process_editor(project, *arguments, cwd=None):
    """Runs the real command, whose stdout must hold nothing but the protocol."""
    noise = []
    command = [FLUE, "acp", *arguments]
    async with stdio.spawn(command, env=project.env, cwd=cwd or project.root, on_noise=noise.append) as peer:
        editor = Editor(peer, project.root)
        editor.process = peer.process
        try:
            await editor.agent.initialize(protocol_version=1)
            yield editor
        except ConnectionError:
            raise AssertionError(peer.explain("flue acp ended")) from None
        finally:
            await editor.agent.close()
        await peer.process.wait()
    assert noise == []


@asynccontextmanager
async def editor_of(agent, project, capabilities=None, **limits):
    """Serves `agent` in this process, which spares the SDK's import. A session is open."""
    source, sink = os.pipe()
    inbox = asyncio.Queue()
    options = RunOptions(policy=Policy("ask"), limits=Limits(**limits))

    async def send(message):
        keyboard.write(json.dumps(message).encode() + b"\n")
        keyboard.flush()

    async def close():
        keyboard.close()

    async def open_folder(_):
        return ServedAgent(lambda _, servers: (as_agent(agent), replace(options, mcp=tuple(servers))), runner)

    with open(source, "rb") as stdin, open(sink, "wb") as keyboard:
        async with Runner(project=Project(project.root)) as runner:
            server = asyncio.create_task(
                serve(open_folder, StdioTransport(stdin, lambda line: inbox.put_nowait(json.loads(line))))
            )
            editor = Editor(SimpleNamespace(send=send, receive=inbox.get, close=close), project.root)
            try:
                offered = schema.ClientCapabilities.model_validate(capabilities or {})
                await editor.agent.initialize(protocol_version=1, client_capabilities=offered)
                await editor.open()
                yield editor
            finally:
                await editor.agent.close()
                await server
