"""What the wire protocols and the catalog cost, without a server: `python -m tests.benchmarks.models`."""

import time

from flue._util.text import to_json
from flue.messages import ToolResult
from flue.models import catalog
from tests.models.helpers import model_named, read, request, turn_of, user
from tests.support import wire

DELTAS, TURNS, READ_SIZE = 20_000, 200, 2**16
LOOKUPS = (
    "anthropic/claude-sonnet-4-6",
    "anthropic/claude-haiku-4-5-20251001",
    "openai/gpt-5.5",
    "openrouter/z-ai/unknown",
)


def best_ms(work, *arguments):
    """The least processor time of five runs."""
    times = []
    for _ in range(5):
        started = time.process_time()
        work(*arguments)
        times.append(time.process_time() - started)
    return min(times) * 1000


def write_loop(protocol, history):
    model = model_named(protocol)
    for length in range(1, len(history) + 1, 2):
        to_json(model.write(request(*history[:length]))[1])


def look_up(name):
    catalog._lines.cache_clear()
    catalog.find(*name.split("/", 1))


def main():
    print(f"{'protocol':<18}{f'read {DELTAS:,} deltas':>20}{f'write {TURNS} turns':>20}")
    for protocol in wire.PROTOCOLS:
        stream = wire.encode(wire.events(protocol, ["word "] * DELTAS))
        pieces = [stream[at : at + READ_SIZE] for at in range(0, len(stream), READ_SIZE)]
        history = [user("go")]
        for _ in range(TURNS):
            turn = turn_of(protocol, wire.events(protocol, (), [("look", {"at": "sky"})]))
            history += turn, ToolResult(turn.calls[0].id, "look", "blue")
        reading, writing = best_ms(read, protocol, pieces), best_ms(write_loop, protocol, history)
        print(f"{protocol:<18}{reading:17.1f} ms{writing:17.1f} ms")
    for name in LOOKUPS:
        print(f"look up {name:<47}{best_ms(look_up, name):.2f} ms")


if __name__ == "__main__":
    main()
