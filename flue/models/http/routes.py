"""How a URL is reached: directly or through the environment's proxy, and which certificates are trusted."""

import binascii
import functools
import os
import socket
import ssl
import sys
import threading
from contextlib import suppress
from typing import NamedTuple, cast
from urllib.parse import SplitResult, quote, unquote, urlsplit

from flue.errors import summary
from flue.models.failures import ProviderError

_CONNECT_SECONDS = 15
_PROBE_SECONDS = 60  # routers forget a connection that is silent for minutes, as it is while a model thinks
if sys.platform == "darwin":
    _PROBE_OPTION = socket.TCP_KEEPALIVE
else:
    _PROBE_OPTION = socket.TCP_KEEPIDLE

# Where Linux distributions keep their authorities. A Python that was built elsewhere, as uv's is, may not know.
_CA_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_context_lock = threading.Lock()


class Route(NamedTuple):
    host: str
    port: int
    secure: bool
    proxy: SplitResult | None

    def connect(self) -> socket.socket:
        """Open a connection and make it non-blocking. The call itself blocks, so it belongs on a worker thread."""
        context = tls_context() if self.secure else None
        try:
            connection = self._open_socket()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, _PROBE_OPTION, _PROBE_SECONDS)
            if context:
                connection = context.wrap_socket(connection, server_hostname=self._encoded_host)
        except (OSError, ValueError) as error:
            raise self.explain(error) from error
        connection.setblocking(False)
        return connection

    @property
    def _encoded_host(self) -> bytes:
        """Given text, `socket` and `ssl` would load the IDNA codec even for a name that needs none."""
        return self.host.encode("ascii" if self.host.isascii() else "idna")

    def _open_socket(self) -> socket.socket:
        if not self.proxy:
            return socket.create_connection((self._encoded_host, self.port), _CONNECT_SECONDS)  # type: ignore[arg-type]
        import http.client

        proxy = http.client.HTTPConnection(self.proxy.hostname or "", self.proxy.port or 80, timeout=_CONNECT_SECONDS)
        if self.secure:
            proxy.set_tunnel(self.host, self.port, _login("Proxy-Authorization", self.proxy))
        try:
            proxy.connect()
        except http.client.HTTPException as error:
            raise self.explain(error) from error
        return cast(socket.socket, proxy.sock)

    def explain(self, error: Exception) -> ProviderError:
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
    """The route to `url`, the target of the request line, and the headers that name the host and hold any logins."""
    parts = urlsplit(url)
    headers = _login("authorization", parts)
    parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    secure = parts.scheme == "https"
    default_port = 443 if secure else 80
    host = parts.netloc.removesuffix(f":{default_port}")
    headers["host"] = host if host.isascii() else host.encode("idna").decode()
    proxy = _proxy_for(parts)
    route = Route(parts.hostname or "", parts.port or default_port, secure, proxy)
    if proxy and not secure:  # there is no tunnel, so the proxy reads the request
        headers |= _login("Proxy-Authorization", proxy)
    else:
        parts = parts._replace(scheme="", netloc="", path=parts.path or "/")
    return route, quote(parts.geturl(), safe="%/:?=&@[]+,;"), headers


def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, or those of SSL_CERT_FILE. It may be shared, so do not change it."""
    cert_file = os.environ.get("SSL_CERT_FILE") or None
    try:
        if sys.platform == "darwin":
            return _keychain_context(cert_file)
        with _context_lock:  # or each connection of a batch's first burst would parse the bundle
            return _openssl_context(cert_file, ssl.get_default_verify_paths())
    except OSError as error:
        problem = f"the certificates in {cert_file or 'the system bundle'} cannot be used: {error}"
        raise ProviderError(f"{problem}. Set SSL_CERT_FILE to a PEM file of authorities, or unset it") from None


@functools.cache
def _openssl_context(cert_file: str | None, defaults: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    """Parsing a bundle takes far longer than a handshake, so all connections share one context."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    bundle = cert_file or defaults.cafile or next(filter(os.path.isfile, _CA_BUNDLES), None)
    if bundle or defaults.capath:
        context.load_verify_locations(bundle, defaults.capath)
    return context


def _keychain_context(cert_file: str | None) -> ssl.SSLContext:
    """This one is not shared: there is no bundle to parse, and truststore allows one handshake at a time."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if cert_file:
        context.load_verify_locations(cert_file)
    return context


def _proxy_for(url: SplitResult) -> SplitResult | None:
    variables = f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"
    name = next(filter(os.environ.get, variables), None)
    if name is None or _bypasses_proxy(url):
        return None
    value = os.environ[name].strip()
    with suppress(ValueError):
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if _is_this_machine(url) and not _is_this_machine(proxy):
            return None  # the proxy could not reach our local server, and would only get to see the request
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    raise ProviderError(f"{name} is not an http:// proxy, the only kind that flue can use; change it or set NO_PROXY")


def _is_this_machine(url: SplitResult) -> bool:
    import ipaddress

    try:
        address = ipaddress.ip_address(url.hostname or "")
    except ValueError:
        return url.hostname == "localhost"
    return address.is_loopback or address.is_unspecified  # OLLAMA_HOST is often 0.0.0.0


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
