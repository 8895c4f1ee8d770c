import os
import sys

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from bench_tools import tools

agent = Agent(
    model=OpenAILike(id=os.environ["BENCH_MODEL"], base_url=os.environ["BENCH_URL"], api_key="none"),
    instructions="Answer briefly.",
    tools=tools,
    db=SqliteDb(db_file="agno.db"),
    add_history_to_context=True,
    telemetry=False,
)
pieces = []
for event in agent.run("go", session_id=sys.argv[1], stream=True):
    pieces.append(event.content or "")
    sys.stderr.write(pieces[-1])
print("".join(pieces))
