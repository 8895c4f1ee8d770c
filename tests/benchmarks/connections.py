"""What connections cost a batch: `python -m tests.benchmarks.connections`. The exit status is 1 if a target is missed.

It compares HTTPS with HTTP, and streaming at concurrency 500 with a bare aiohttp client that only joins the text.
"""

import asyncio
import multiprocessing
import socket
import ssl
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import certifi
import trustme

from tests.benchmarks.rig import AGENTS, python_environment, timed
from tests.support import wire
from tests.support.batch import jsonl
from tests.support.command import FLUE, Project

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def serve(listener, context, deltas, pause):
    """A model that pauses before each event. It uses asyncio, because a thread for each stream would not keep up."""
    events = [wire.encode([event]) for event in wire.events("openai-chat", pieces=["word "] * deltas)]
    chunks = [b"%x\r\n%b\r\n" % (len(event), event) for event in events]

    async def answer(reader, writer):
        with suppress(OSError, EOFError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
                writer.write(HEAD)
                for chunk in chunks:
                    await asyncio.sleep(pause)
                    writer.write(chunk)
                writer.write(b"0\r\n\r\n")

    async def main():
        server = await asyncio.start_server(answer, sock=listener, ssl=context, backlog=1024)
        await server.serve_forever()

    asyncio.run(main())


@contextmanager
def model_url(deltas, pause, context=None):
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = multiprocessing.get_context("fork").Process(target=serve, args=(listener, context, deltas, pause))
        server.start()
        try:
            yield f"{'https' if context else 'http'}://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.kill()


def batch(folder, url, lines, concurrency, **variables):
    project = Project(folder, folder, url)
    project.agent()
    project.write("in.jsonl", jsonl(*["Go."] * lines))
    command = [FLUE, "batch", "agent.py", "--input", "in.jsonl", "--concurrency", str(concurrency), "--quiet"]
    return timed(command, folder, project.env | variables)


def https_over_http(folder):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    bundle = folder / "bundle.pem"
    bundle.write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
    with model_url(1, 0.1) as plain_url, model_url(1, 0.1, context) as secure_url:
        plain = batch(folder, plain_url, 600, 200)
        secure = batch(folder, secure_url, 600, 200, SSL_CERT_FILE=str(bundle))
    yield "CPU, HTTPS over HTTP", secure.processor, plain.processor, 1.5
    yield "MB, HTTPS over HTTP", secure.megabytes, plain.megabytes, 1.5


def streaming_over_aiohttp(folder):
    python = python_environment("aiohttp", "aiohttp") / "python"
    with model_url(200, 0.02) as url:
        ours = batch(folder, url, 1000, 500)
        bare = timed([python, AGENTS / "aiohttp_batch.py", url, "1000", "500"], folder, {})
    yield "CPU, streaming at concurrency 500 over bare aiohttp", ours.processor, bare.processor, 2


def main():
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for case in (https_over_http, streaming_over_aiohttp):
            for name, measured, baseline, target in case(Path(folder)):
                print(f"{name}: {measured:.2f} / {baseline:.2f} = {measured / baseline:.2f} (at most {target})")
                missed |= measured / baseline > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
