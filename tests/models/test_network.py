"""Connections, proxies and certificates, all on loopback."""

import select
import socket
import socketserver
import ssl
import threading

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from flue.models.failures import ProviderError
from flue.models.http.routes import route_to
from flue.models.http.sse import EventParser
from tests.support.model import Reply, ScriptedServer, call, say


@pytest.fixture
def secure(project):
    """A model behind TLS, signed by the authority in ca.pem."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(project.root / "ca.pem")
    server = ScriptedServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    project.env["OPENAI_COMPATIBLE_BASE_URL"] = server.url.replace("http:", "https:")
    with server:
        yield server


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.heads.append(head := self.request.recv(4096).decode())
        with socket.create_connection(("127.0.0.1", int(head.split()[1].rpartition(":")[2]))) as target:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.request: target, target: self.request}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)


def test_one_connection_serves_a_run(project, model):
    project.tune("flue.models.http", _LAST_BYTES_SECONDS=30)
    model.script(call("a"), call("b"), say("done"))
    assert project.run().reply == "done"
    assert len(model.peers) == 1


def test_a_connection_that_the_server_closed_is_replaced_without_a_retry(project, model):
    closing = call("wait")
    model.script(Reply([*closing.events, b"", 0.0], drop=True), say("done"))
    project.agent("def wait(): time.sleep(0.1)\n@agent\ndef a(): use_tool(wait)")
    run = project.run()
    assert (run.reply, len(model.peers), "↻" in run.stderr) == ("done", 2, False)


def test_a_private_authority_is_trusted_through_the_env_file(project, secure):
    refused = project.run()
    assert "SSL_CERT_FILE" in refused.error("provider_error")
    assert "↻" not in refused.stderr
    assert "nowhere.pem" in project.run(env={"SSL_CERT_FILE": "nowhere.pem"}).error("provider_error")
    project.write(".env", f"SSL_CERT_FILE={project.root / 'ca.pem'}")
    project.tune("flue.models.http", _LAST_BYTES_SECONDS=30)
    secure.script(call("a"), say("private"))
    assert project.run().reply == "private"
    assert len(secure.peers) == 1


def test_https_goes_through_the_proxy_with_its_login(project, secure):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.heads = []
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}", "SSL_CERT_FILE": "ca.pem"}
        run = project.run(env=env)
        proxy.shutdown()
    assert run.reply == "done"
    assert proxy.heads[0].startswith(f"CONNECT 127.0.0.1:{secure.server_address[1]} ")
    assert "Proxy-Authorization: Basic bWU6cEBzcw==" in proxy.heads[0]


@pytest.mark.parametrize("no_proxy", ["localhost,fd00::/8, 127.0.0.1", "127.0.0.0/8", "*"])
def test_http_goes_through_the_proxy_unless_no_proxy_says_otherwise(project, model, no_proxy):
    with ScriptedServer(say("proxied")) as proxy:
        env = {"http_proxy": proxy.url.removesuffix("/v1"), "NO_PROXY": "localhost,fd00::/8"}
        assert project.run(env=env).reply == "proxied"
        assert proxy.paths == [model.url + "/chat/completions"]
        assert project.run(env=env | {"NO_PROXY": no_proxy}).reply == "done"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"])
def test_a_request_to_a_local_server_never_goes_to_a_proxy_elsewhere(monkeypatch, host):
    monkeypatch.setenv("http_proxy", "http://proxy.example.com:3128")
    monkeypatch.setenv("no_proxy", "other.example.com")
    local, *_ = route_to(f"http://{host}:11434/v1")
    remote, *_ = route_to("http://llm.example.com/v1")
    assert local.proxy is None
    assert remote.proxy.hostname == "proxy.example.com"


def test_a_proxy_that_cannot_be_used_is_named(project, model):
    run = project.run(env={"ALL_PROXY": f"socks://127.0.0.1:{model.server_address[1]}"})
    assert "ALL_PROXY" in run.error("provider_error")
    assert "Traceback" not in run.stderr


def test_an_endless_event_is_refused():
    parser = EventParser()
    with pytest.raises(ProviderError, match="32 MB"):
        for _ in range(40):
            parser.feed(b"data: " + b"x" * 2**20)


@given(
    st.lists(st.lists(st.text("ab{é:", min_size=1), min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(1, 7), min_size=1),
)
def test_events_are_the_same_however_the_bytes_are_split(events, newline, sizes):
    bodies = ["".join(f"data: {line}\n" for line in lines) for lines in events]
    rest = "".join(f"event: message\n: note\n{body}\n" for body in bodies).replace("\n", newline).encode()
    parser = EventParser()
    found = []
    while rest:
        size = sizes[len(rest) % len(sizes)]
        found += parser.feed(rest[:size])
        rest = rest[size:]
    assert [data.decode().split() for data in found + parser.feed(b"")] == events
