import json
import socket
import ssl
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from flue._util.redaction import mask
from flue._util.text import to_json
from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from tests.mcp.server import answer
from tests.mcp.support import use

LOGIN = {"Authorization": "Bearer http-secret-1234"}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.headers["authorization"] != LOGIN["Authorization"]:
            return self.send_error(401)
        if not self.path.endswith("/mcp"):
            return self.send_error(404)
        session = self.headers["mcp-session-id"]
        if request["method"] == "initialize":
            session = str(uuid.uuid4())
            self.server.sessions.add(session)
        elif session and session not in self.server.sessions:
            return self.send_error(*self.server.expiry)
        elif request["method"] == "tools/call" and self.server.expiry:
            self.server.sessions.clear()
        self.send_response(200 if "id" in request else 202)
        if session:
            self.send_header("mcp-session-id", session)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        if "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params") or {})}
            self.wfile.write(b"data: %b\n\n" % to_json(reply))
        return None


@contextmanager
def serving(authority=None, expiry=None):
    """With `expiry`, a status and a message, the server forgets its sessions after each call."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sessions = set()
        server.expiry = expiry
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if authority else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def big(in_project):
    def call(url, headers=LOGIN, size=0):
        connection = McpConnection("s", url=url, headers=headers)
        return use(in_project.root, [connection], ("mcp__s__big", {"size": size})).results[0]

    return call


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_large_event_arrives(big):
    with serving() as origin:
        assert len(big(f"{origin}/mcp", size=2**21)) == 2**21 + 8


@pytest.mark.parametrize("expiry", [(404, "Not Found"), (400, "No valid session ID provided")])
def test_an_expired_session_starts_again(in_project, expiry):
    with serving(expiry=expiry) as origin:
        connection = McpConnection("s", url=f"{origin}/mcp", headers=LOGIN)
        assert use(in_project.root, [connection], *[("mcp__s__big", {"size": 0})] * 3).results == ["startend"] * 3


def test_the_token_in_a_header_is_masked(big):
    with serving() as origin:
        assert big(f"{origin}/mcp", {"Authorization": LOGIN["Authorization"] + "\n"}) == "startend"
    assert mask("it is http-secret-1234") == "it is [masked]"


def test_a_refusal_names_its_cause(big):
    with serving() as origin:
        with pytest.raises(FlueError, match=r"HTTP 401\. Put a valid token in its headers"):
            big(f"{origin}/mcp", {"Authorization": "Bearer wrong-secret-1234"})
        with pytest.raises(FlueError, match=r"/other answered HTTP 404.*MCP endpoint"):
            big(f"{origin}/other")


def test_a_closed_port_is_named_without_the_query(big, closed_port):
    with pytest.raises(FlueError, match=f"nothing answers at http://127.0.0.1:{closed_port}/mcp ") as caught:
        big(f"http://127.0.0.1:{closed_port}/mcp?api_key=query-secret-1234")
    assert "query-secret" not in mask(f"{caught.value} query-secret-1234")


def test_a_bad_header_or_url_is_refused_without_showing_the_value(big, closed_port):
    with pytest.raises(FlueError, match="the header X-Team") as caught:
        big(f"http://127.0.0.1:{closed_port}/mcp", {"X-Team": "first\r\nsecond"})
    assert "second" not in caught.value.message
    with pytest.raises(FlueError, match="must start with http"):
        big(f"127.0.0.1:{closed_port}/mcp")


def test_a_private_authority_is_trusted_through_ssl_cert_file(big, monkeypatch, tmp_path):
    authority, file = trustme.CA(), tmp_path / "ca.pem"
    with serving(authority) as origin:
        with pytest.raises(FlueError, match=r"not trusted.*SSL_CERT_FILE"):
            big(f"{origin}/mcp")
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        with pytest.raises(FlueError, match=r"ca\.pem.*SSL_CERT_FILE"):
            big(f"{origin}/mcp")
        authority.cert_pem.write_to_path(file)
        assert big(f"{origin}/mcp") == "startend"


def test_proxy_variables_are_obeyed(big, monkeypatch, closed_port):
    with serving() as origin:
        monkeypatch.setenv("ALL_PROXY", origin)
        assert big(f"http://127.0.0.1:{closed_port}/mcp") == "startend"
        monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{closed_port}")
        with pytest.raises(FlueError, match="ALL_PROXY"):
            big(f"{origin}/mcp")
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8,fd00::/8")
        assert big(f"{origin}/mcp") == "startend"
