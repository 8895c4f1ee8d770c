"""The least that a streaming batch must do: `python aiohttp_batch.py URL LINES CONCURRENCY`."""

import asyncio
import json
import sys

import aiohttp


async def ask(session, url, slots):
    body = {"model": "scripted", "stream": True, "messages": [{"role": "user", "content": "Go."}]}
    pieces = []
    async with slots, session.post(f"{url}/chat/completions", json=body) as response:
        async for line in response.content:
            if line.startswith(b"data: {"):
                pieces += [choice["delta"].get("content") or "" for choice in json.loads(line[6:])["choices"]]
    print(json.dumps({"message": "".join(pieces)}))


async def main(url, lines, concurrency):
    slots = asyncio.Semaphore(int(concurrency))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(ask(session, url, slots) for _ in range(int(lines))))


asyncio.run(main(*sys.argv[1:]))
