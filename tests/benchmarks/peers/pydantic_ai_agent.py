import os
import sys
from pathlib import Path

from bench_tools import tools
from pydantic_ai import Agent, ModelMessagesTypeAdapter, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def show(_, events):
    async for event in events:
        sys.stderr.write(getattr(getattr(event, "delta", None), "content_delta", ""))


provider = OpenAIProvider(base_url=os.environ["BENCH_URL"], api_key="none")
agent = Agent(
    OpenAIChatModel(os.environ["BENCH_MODEL"], provider=provider), instructions="Answer briefly.", tools=tools
)
saved = Path(f"{sys.argv[1]}.json")
history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else None
limits = UsageLimits(request_limit=None)
result = agent.run_sync("go", message_history=history, usage_limits=limits, event_stream_handler=show)
saved.write_bytes(result.all_messages_json())
print(result.output)
