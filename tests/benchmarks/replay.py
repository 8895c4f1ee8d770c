"""Recording and replaying one long conversation and many short ones: python -m tests.benchmarks.replay"""

import asyncio
import tempfile
import time
from functools import partial
from pathlib import Path

from flue import Draft, Request
from flue.interfaces.model import Response, WrapperModel
from flue.messages import AssistantMessage, Text, ToolResult, UserMessage
from flue.models.echo import Echo
from flue.testing.recording.lines import Encoder
from flue.testing.recording.recorder import Recorder
from flue.testing.recording.replay import Replay


class Recorded(WrapperModel):
    """Records as the middleware does, without a run around it."""

    def __init__(self, recorder, root, model):
        super().__init__(model)
        self.recorder = recorder
        self.encoder = Encoder(root)

    async def answer(self, request, draft):
        await super().answer(request, draft)
        response = Response(AssistantMessage(draft.parts()))
        self.recorder.add(self.encoder.request(request), self.encoder.answer(response))


async def converse(models, conversations, turns):
    started = time.perf_counter()
    for conversation in range(conversations):
        model = models(Echo())
        messages = [UserMessage((Text(f"task {conversation}"),))]
        for turn in range(turns):
            await model.answer(Request("Work. " * 500, (), tuple(messages)), draft := Draft())
            messages += [AssistantMessage(draft.parts()), ToolResult("", "work", f"result {turn} " * 100)]
    return time.perf_counter() - started


def main():
    for conversations, turns in ((1, 50), (1, 500), (1_000, 2), (10_000, 2)):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "turns.jsonl")
            recorded = partial(Recorded, Recorder(file, file.parent), file.parent)
            recording = asyncio.run(converse(recorded, conversations, turns))
            started = time.perf_counter()
            asyncio.run(converse(Replay(file, file.parent).instead_of, conversations, turns))
            print(
                f"{conversations:>6} conversations of {turns:>3} turns: record {recording:.2f} s,"
                f" replay {time.perf_counter() - started:.2f} s, {file.stat().st_size / 1e6:.2f} MB"
            )


if __name__ == "__main__":
    main()
