"""How a URL is reached: directly or through the environment's proxy, and which certificates are trusted."""

import binascii
import http.client
import os
import socket
import ssl
import sys
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from flue.errors import summary
from flue.models.failures import ProviderError

_CONNECT_SECONDS = 15
_PROBE_SECONDS = 60  # routers forget a connection that is silent for minutes, as it is while a model thinks
if sys.platform == "darwin":
    _PROBE_OPTION = socket.TCP_KEEPALIVE
else:
    _PROBE_OPTION = socket.TCP_KEEPIDLE


class Route(NamedTuple):
    host: str
    port: int
    secure: bool
    proxy: SplitResult | None

    def connect(self) -> http.client.HTTPConnection:
        host, port = (self.proxy.hostname or "", self.proxy.port or 80) if self.proxy else (self.host, self.port)
        connection: http.client.HTTPConnection
        if self.secure:
            connection = http.client.HTTPSConnection(host, port, timeout=_CONNECT_SECONDS, context=tls_context())
            if self.proxy:
                connection.set_tunnel(self.host, self.port, _login("Proxy-Authorization", self.proxy))
        else:
            connection = http.client.HTTPConnection(host, port, timeout=_CONNECT_SECONDS)
        connection.connect()
        connection.sock.settimeout(None)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.sock.setsockopt(socket.IPPROTO_TCP, _PROBE_OPTION, _PROBE_SECONDS)
        return connection

    def explain(self, error: Exception) -> ProviderError:
        if isinstance(error, ProviderError):
            return error
        place = f"{self.host}:{self.port}" + (f" through the proxy {self.proxy.hostname}" if self.proxy else "")
        if isinstance(error, ssl.SSLCertVerificationError):
            return ProviderError(
                f"the certificate of {place} is not trusted ({error}). If it comes from a company's own authority,"
                " set SSL_CERT_FILE to that authority's PEM file"
            )
        if isinstance(error, ConnectionRefusedError):
            problem = f"nothing answers at {place}; check that the server runs, and its base URL"
            return ProviderError(problem, "transient")
        return ProviderError(f"the connection to {place} failed: {summary(error)}", "transient")


def route_to(url: str) -> tuple[Route, str, dict[str, str]]:
    """The route to `url`, the target to ask for along it, and the headers for the logins that either holds."""
    parts = urlsplit(url)
    logins = _login("authorization", parts)
    parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    secure, proxy = parts.scheme == "https", _proxy_for(parts)
    route = Route(parts.hostname or "", parts.port or (443 if secure else 80), secure, proxy)
    if proxy and not secure:  # there is no tunnel, so the proxy reads the request
        logins |= _login("Proxy-Authorization", proxy)
    else:
        parts = parts._replace(scheme="", netloc="")
    return route, quote(parts.geturl(), safe="%/:?=&@[]+,;"), logins


def tls_context() -> ssl.SSLContext:
    """Each connection has its own, because truststore lets a context make only one handshake at a time."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if file := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(file)
        except OSError as error:
            problem = f"SSL_CERT_FILE names {file}, which cannot be used: {error}. Correct or unset it"
            raise ProviderError(problem) from None
    return context


def _proxy_for(url: SplitResult) -> SplitResult | None:
    variables = f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"
    name = next(filter(os.environ.get, variables), None)
    if name is None or _bypasses_proxy(url):
        return None
    value = os.environ[name].strip()
    with suppress(ValueError):
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise ProviderError(f"{name} is not an http:// proxy, the only kind that flue can use; change it or set NO_PROXY")


def _bypasses_proxy(url: SplitResult) -> bool:
    import ipaddress
    import urllib.request

    for entry in urllib.request.getproxies().get("no", "").split(","):
        with suppress(ValueError):  # urllib knows names, but not address ranges
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(url.netloc))


def _login(header: str, url: SplitResult) -> dict[str, str]:
    if url.username is None:
        return {}
    login = f"{unquote(url.username)}:{unquote(url.password or '')}".encode()
    return {header: f"Basic {binascii.b2a_base64(login, newline=False).decode()}"}
