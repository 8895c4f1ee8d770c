"""What a server far away does to a connection, played on loopback."""

import asyncio
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import suppress

import pytest
import trustme

from flue.errors import FlueError
from flue.models import http
from flue.models.failures import ProviderError
from flue.models.http.routes import route_to, tls_context
from tests.support.command import wait_until
from tests.support.model import call, say


@pytest.fixture
def serve(in_project, monkeypatch):
    """Starts a TLS server that answers at the first bytes of a request and hangs up. Gives its URL."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv("SSL_CERT_FILE", str(in_project.write("ca.pem", authority.cert_pem.bytes())))

    def serve(status, before_handshake=lambda plain: None):
        def handle(plain, *_):
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            before_handshake(plain)
            with context.wrap_socket(plain, server_side=True) as secure:
                secure.recv(4096)
                secure.sendall(b"HTTP/1.1 %d -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % status)

        server.RequestHandlerClass = handle
        return f"https://127.0.0.1:{server.server_address[1]}/"

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), None) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


async def status_of(url, body=None):
    async with http.request("POST", url, {}, body, seconds=30) as response:
        return response.status


def test_a_slow_handshake_holds_up_no_other(serve):
    async def together(url):
        return await asyncio.gather(status_of(url), status_of(url))

    both_said_hello = threading.Barrier(2, timeout=10)

    def wait_for_the_other(plain):
        plain.recv(1, socket.MSG_PEEK)
        both_said_hello.wait()

    assert asyncio.run(together(serve(200, wait_for_the_other))) == [200, 200]


def test_a_refusal_is_read_though_the_server_hangs_up_during_the_upload(serve):
    assert asyncio.run(status_of(serve(413), bytes(30 * 2**20))) == 413


def test_a_silent_connection_is_kept_alive(in_project, model):
    with route_to(model.url)[0].connect() as connected:
        assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_a_kept_connection_that_dies_as_it_is_used_is_replaced_without_a_retry(project, model):
    def hang_up(request):
        raise ConnectionResetError

    project.tune("flue.models.http", _LAST_BYTES_SECONDS=30)
    model.script(call("missing"), hang_up, say("done"))
    run = project.run()
    assert (run.reply, len(model.peers), "↻" in run.stderr) == ("done", 2, False)


@pytest.fixture
def raw_server(in_project):
    """Starts a server that answers every request with the given bytes and hangs up. Gives its URL."""

    def start(response):
        def handle(connection, *_):
            connection.recv(2**16)
            with suppress(OSError):
                connection.sendall(response)

        server.RequestHandlerClass = handle
        return f"http://127.0.0.1:{server.server_address[1]}"

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), None) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield start
        server.shutdown()


async def body_of(url, headers=None, pause=0):
    async with http.request("GET", url, headers or {}, seconds=30) as response:
        await asyncio.sleep(pause)
        return await response.read_all(2**26)


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.0 200 OK\r\n\r\nhello",
        b"HTTP/1.1 200 OK\ncontent-length: 5\n\nhello",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello",
        b"HTTP/1.1 200\r\ntransfer-encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3 \r\nllo\r\n0\r\ntrailer: 1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello\r\nleft over",
    ],
)
def test_each_way_to_frame_a_body_is_read(raw_server, response):
    assert asyncio.run(body_of(raw_server(response))) == b"hello"


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhe",
        b"HTTP/1.1 200 OK\r\nendless: " + b"x" * 2**21,
    ],
    ids=["nothing", "another protocol", "a cut chunk", "endless headers"],
)
def test_a_broken_response_is_a_transient_failure(raw_server, response):
    with pytest.raises(ProviderError) as raised:
        asyncio.run(body_of(raw_server(response)))
    assert raised.value.kind == "transient"


def test_a_body_that_outruns_the_reader_arrives_whole(raw_server):
    body = bytes(20 * 2**20)
    assert asyncio.run(body_of(raw_server(b"HTTP/1.0 200 OK\r\n\r\n" + body), pause=0.2)) == body


def test_a_header_cannot_start_another(in_project, model):
    with pytest.raises(FlueError, match="the header 'x-note'"):
        asyncio.run(body_of(model.url, {"x-note": "a\r\nx-other: b"}))
    assert not model.requests


def test_a_connection_outlives_its_event_loop(in_project, model):
    for _ in range(2):
        asyncio.run(body_of(model.url))
    assert len(model.peers) == 1


def test_the_first_request_takes_the_connection_that_was_warmed_up(serve):
    connections = []
    url = serve(200, connections.append)
    http.warm_up(url)
    wait_until(lambda: connections)
    assert asyncio.run(status_of(url)) == 200
    assert len(connections) == 1


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has a keychain in place of a bundle")
def test_the_authorities_are_parsed_once(serve):
    assert tls_context() is tls_context()
