import asyncio
import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from bench_tools import tools
from openai import AsyncOpenAI


async def main():
    set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=os.environ["BENCH_URL"], api_key="none")
    model = OpenAIChatCompletionsModel(os.environ["BENCH_MODEL"], client)
    agent = Agent(name="bench", instructions="Answer briefly.", model=model, tools=list(map(function_tool, tools)))
    result = Runner.run_streamed(agent, "go", session=SQLiteSession(sys.argv[1], "sessions.db"), max_turns=10_000)
    async for event in result.stream_events():
        sys.stderr.write(getattr(getattr(event, "data", None), "delta", ""))
    print(result.final_output)


asyncio.run(main())
