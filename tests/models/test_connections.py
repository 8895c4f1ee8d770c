"""What a server far away does to a connection, played on loopback."""

import asyncio
import socket
import socketserver
import ssl
import threading

import pytest
import trustme

from flue.models import http
from flue.models.http.routes import route_to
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
    with route_to(model.url)[0].connect().sock as connected:
        assert connected.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_a_kept_connection_that_dies_as_it_is_used_is_replaced_without_a_retry(project, model):
    def hang_up(request):
        raise ConnectionResetError

    project.tune("flue.models.http", _LAST_BYTES_SECONDS=30)
    model.script(call("missing"), hang_up, say("done"))
    run = project.run()
    assert (run.reply, len(model.peers), "↻" in run.stderr) == ("done", 2, False)
