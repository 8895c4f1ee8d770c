"""HTTP clients for the SDK that use the same proxies and certificates as requests to a model."""

from typing import Any

import httpx2

from flue.models.http.routes import route_to, tls_context


def http_client(**options: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_RoutingTransport(), trust_env=False, **options)


class _RoutingTransport(httpx2.AsyncBaseTransport):
    """Chooses the proxy for each request, since a login goes to other hosts than the MCP server's."""

    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        route, *_ = route_to(str(request.url))
        proxy = route.proxy.geturl() if route.proxy else None
        if proxy not in self._by_proxy:
            limits = httpx2.Limits(max_connections=None)  # a shared server has a call for each line of a batch
            self._by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=tls_context(), proxy=proxy, limits=limits)
        return await self._by_proxy[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()
