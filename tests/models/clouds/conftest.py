import pytest

from flue.models.providers.clouds import login
from tests.support import wire
from tests.support.model import ScriptedServer

_ABOUT_THE_CLIENT = ("x-stainless", "user-agent", "accept", "connection", "content-length", "x-goog-api-client")


class Cloud(ScriptedServer):
    """Answers in the protocol of each request."""

    def __init__(self):
        super().__init__(lambda body: wire.reply(wire.protocol_of(body), ["done"]))
        self.root = self.url.removesuffix("/v1")

    def last_request(self, *ignored):
        """Its path, its headers without those that only describe the client, and its body."""
        skipped = _ABOUT_THE_CLIENT + ignored
        headers = {name: value for name, value in self.headers[-1].items() if not name.startswith(skipped)}
        return self.paths[-1], headers, self.requests[-1]


@pytest.fixture
def cloud():
    with Cloud() as server:
        yield server


@pytest.fixture
def setenv(in_project, monkeypatch):
    """Sets variables for this process and for the command."""
    monkeypatch.setattr(login, "_logins", {})

    def setenv(**variables):
        in_project.env |= variables
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return setenv
