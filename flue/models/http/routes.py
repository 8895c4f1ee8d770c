"""How a URL is reached: directly or through the environment's proxy, and which certificates are trusted."""

import binascii
import functools
import http.client
import os
import ssl
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from flue.errors import summary
from flue.models.failures import ProviderError

_CONNECT_SECONDS = 15
_PROXY_VARIABLES = {scheme: (f"{scheme}_proxy", f"{scheme.upper()}_PROXY") for scheme in ("http", "https", "all")}


class Route(NamedTuple):
    host: str
    port: int
    tls: ssl.SSLContext | None
    proxy: SplitResult | None

    def connect(self) -> http.client.HTTPConnection:
        host, port = (self.proxy.hostname or "", self.proxy.port or 80) if self.proxy else (self.host, self.port)
        connection: http.client.HTTPConnection
        if self.tls:
            connection = http.client.HTTPSConnection(host, port, timeout=_CONNECT_SECONDS, context=self.tls)
            if self.proxy:
                connection.set_tunnel(self.host, self.port, _proxy_login(self.proxy))
        else:
            connection = http.client.HTTPConnection(host, port, timeout=_CONNECT_SECONDS)
        connection.connect()
        connection.sock.settimeout(None)
        return connection

    def headers(self) -> dict[str, str]:
        return _proxy_login(self.proxy) if self.proxy and not self.tls else {}


def route_to(url: str) -> tuple[Route, str]:
    """The route to `url`, and the target to ask for along it."""
    try:
        parts = urlsplit(url)
        secure, port = parts.scheme == "https", parts.port
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("it must start with http:// or https://")
    except ValueError as error:
        raise ProviderError(f"{url} is not a usable URL: {error}. Correct the provider's base URL") from None
    tls = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")) if secure else None
    route = Route(parts.hostname, port or (443 if secure else 80), tls, _proxy_for(parts))
    target = url if route.proxy and not secure else parts._replace(scheme="", netloc="").geturl() or "/"
    return route, quote(target, safe="%/:?=&@[]+,;")


def network_error(route: Route, error: Exception) -> ProviderError:
    place = f"{route.host}:{route.port}" + (f" through the proxy {route.proxy.hostname}" if route.proxy else "")
    if isinstance(error, ssl.SSLCertVerificationError):
        return ProviderError(
            f"the certificate of {place} is not trusted ({error}). If it comes from a company's own authority,"
            " set SSL_CERT_FILE to that authority's PEM file"
        )
    if isinstance(error, ConnectionRefusedError):
        return ProviderError(f"nothing answers at {place}; check that the server runs, and its base URL", "transient")
    return ProviderError(f"the connection to {place} failed: {summary(error)}", "transient")


@functools.cache
def _tls(file: str | None, folder: str | None) -> ssl.SSLContext:
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if file:
        try:
            context.load_verify_locations(file)
        except OSError as error:
            raise ProviderError(
                f"SSL_CERT_FILE names {file}, which cannot be used: {error}. Correct or unset it"
            ) from None
    return context


def _proxy_for(url: SplitResult) -> SplitResult | None:
    name = next((name for name in _PROXY_VARIABLES[url.scheme] + _PROXY_VARIABLES["all"] if os.environ.get(name)), None)
    if name is None or _bypasses_proxy(url):
        return None
    value = os.environ[name].strip()
    try:
        proxy = urlsplit(value if "://" in value else f"http://{value}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    raise ProviderError(f"{name} is not an http:// proxy, the only kind that flue can use; change it or set NO_PROXY")


def _bypasses_proxy(url: SplitResult) -> bool:
    import ipaddress
    import urllib.request

    for entry in urllib.request.getproxies().get("no", "").split(","):
        with suppress(ValueError):  # urllib knows names, but not address ranges
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass(url.netloc))


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
    return {"Proxy-Authorization": f"Basic {binascii.b2a_base64(login, newline=False).decode()}"}
