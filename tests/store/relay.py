"""A TCP relay before the test's database, which can fall silent as a broken network does."""

import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream:
            threading.Thread(target=self._carry, args=(upstream, self.request), daemon=True).start()
            self._carry(self.request, upstream)

    def _carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(65536)) and self.server.open.wait():
                sink.sendall(data)
        self.server.open.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Handler)
        parts = urlsplit(url)
        self.target, self.open = (parts.hostname, parts.port), threading.Event()
        login = parts.netloc.rpartition("@")[0]
        self.url = parts._replace(netloc=f"{login}@127.0.0.1:{self.server_address[1]}").geturl()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()
