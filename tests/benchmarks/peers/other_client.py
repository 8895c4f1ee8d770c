"""The benchmark's agent, with the library in BENCH_CLIENT behind flue's HTTP module."""

import importlib.util
import os
import sys
from contextlib import asynccontextmanager
from functools import cache

from flue_agent import bench

__all__ = ["bench"]


class Response:
    def __init__(self, status, headers, read):
        self.status, self.headers, self.read = status, headers, read


@cache
def client():
    if os.environ["BENCH_CLIENT"] == "httpx2":
        import httpx2

        return httpx2.AsyncClient(verify=False)  # spares it the TLS set-up that plain HTTP does not need
    if os.environ["BENCH_CLIENT"] == "aiohttp":
        import aiohttp

        return aiohttp.ClientSession()
    from pyreqwest.client import ClientBuilder

    return ClientBuilder().build()


@asynccontextmanager
async def httpx2(method, url, headers, body, seconds):
    async with client().stream(method, url, headers=headers, content=body) as answer:
        chunks = answer.aiter_bytes()
        yield Response(answer.status_code, answer.headers, lambda: anext(chunks, b""))
        async for _ in chunks:  # keeps the connection
            pass


@asynccontextmanager
async def aiohttp(method, url, headers, body, seconds):
    async with client().request(method, url, headers=headers, data=body) as answer:
        yield Response(answer.status, answer.headers, answer.content.readany)
        await answer.read()


@asynccontextmanager
async def pyreqwest(method, url, headers, body, seconds):
    # By default it holds back 64 kB before it passes anything on, which would end live streaming.
    builder = client().request(method, url).headers(headers).body_bytes(body).streamed_read_buffer_limit(1)
    async with builder.build_streamed() as answer:

        async def read():
            return bytes(await answer.body_reader.read_chunk() or b"")

        yield Response(answer.status, answer.headers, read)
        while await read():
            pass


if request := globals().get(os.environ["BENCH_CLIENT"]):
    # Made from its spec but never run, so that its own client is not imported.
    module = sys.modules["flue.models.http"] = importlib.util.module_from_spec(
        importlib.util.find_spec("flue.models.http")
    )
    vars(module).update(request=request, Response=Response, warm_up=lambda url: None)
