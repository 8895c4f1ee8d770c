import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flue.interfaces.draft import Draft
from flue.messages import AssistantMessage, Reasoning

WHOLE = '{"name": "plan"}'
START, END = WHOLE[:12], WHOLE[12:]


def calls_of(*fragments):
    """Each fragment is (slot, id, name, arguments)."""
    draft = Draft()
    for fragment in fragments:
        draft.call(*fragment)
    return [(call.name, call.arguments) for call in draft.parts()]


ONE_CALL = {
    "the id changes once": [(0, "a", "save", ""), (0, "b", None, START), (0, "b", None, END)],
    "each fragment has a new id": [
        (0, "a", "save", ""),
        (0, "b", None, START),
        (0, "c", None, END),
        (0, "d", None, ""),
    ],
    "each has a new id and the name": [(0, "a", "save", ""), (0, "b", "save", START), (0, "c", "save", END)],
    "the index changes": [(0, "a", "save", ""), (1, None, None, START), (2, None, None, END)],
    "the index changes under one id": [(0, "a", "save", ""), (1, "a", "save", START), (2, "a", "save", END)],
    "the id and the index change": [(0, "a", "save", ""), (1, "b", None, START), (2, "c", None, END)],
    "the name comes after the id": [(0, "a", None, ""), (0, None, "save", WHOLE)],
    "the head comes again at the end": [(0, "a", "save", WHOLE), (0, "b", "save", "")],
    "the whole call repeats": [(0, "a", "save", WHOLE)] * 3,
    "the whole call repeats without an id": [(0, None, "save", WHOLE)] * 2,
    "the last fragment repeats all": [(0, "a", "save", START), (0, None, None, END), (0, "a", "save", WHOLE)],
    "each fragment holds all so far": [(0, "a", "save", '{"na'), (0, "a", "save", START), (0, "a", "save", WHOLE)],
    "the series repeats": [(0, "a", "save", START), (0, None, None, END)] * 2,
    "an empty object comes first": [(0, "a", "save", "{}"), (0, "b", None, START), (0, "b", None, END)],
    "an empty object comes last": [(0, "a", "save", WHOLE), (0, None, None, "{}")],
}


@pytest.mark.parametrize("fragments", ONE_CALL.values(), ids=ONE_CALL)
def test_untidy_fragments_give_one_call_with_whole_arguments(fragments):
    assert calls_of(*fragments) == [("save", WHOLE)]


@pytest.mark.parametrize(
    "slots_and_ids", [(0, "a", 0, "b"), (0, "a", 1, "a"), (0, None, 1, None), (None, "a", None, "b")]
)
def test_two_equal_calls_stay_two_if_the_server_tells_them_apart(slots_and_ids):
    assert calls_of((*slots_and_ids[:2], "save", WHOLE), (*slots_and_ids[2:], "save", WHOLE)) == [("save", WHOLE)] * 2


def test_a_call_without_arguments_does_not_swallow_the_next_in_its_slot():
    assert calls_of((0, "a", "list", ""), (0, "b", "save", WHOLE)) == [("list", ""), ("save", WHOLE)]


def test_nested_arguments_are_not_taken_for_a_repeat():
    assert calls_of((0, "a", "save", '{"a":'), (0, None, None, '{"a":1}'), (0, None, None, "}")) == [
        ("save", '{"a":{"a":1}}')
    ]


def test_two_different_sets_of_arguments_in_one_call_stay_broken():
    assert calls_of((0, "a", "save", '{"a":1}'), (0, "a", "save", '{"a":2}')) == [("save", '{"a":1}{"a":2}')]


def streamed(write):
    """The events and the parts of a draft that `write` fills."""

    async def run():
        events = []
        write(draft := Draft(events.append))
        parts = draft.parts()
        draft.show()
        return events, parts

    return asyncio.run(run())


def test_arguments_are_shown_with_the_number_of_their_call():
    fragments = [(5, "a", "save", START), (7, "b", "list", "{}"), (5, None, None, END)]
    events, _ = streamed(lambda draft: [draft.call(*fragment) for fragment in fragments])
    assert [(event.index, event.name, event.text) for event in events] == [
        (0, "save", START),
        (1, "list", "{}"),
        (0, "save", END),
    ]


@pytest.mark.parametrize(
    ("text", "thought", "reply"),
    [
        ("\n<think>\nIs 1 < 2? </thin\n</think>\n\nham", "Is 1 < 2? </thin", "ham"),
        ("<think></think>a <think>b</think>", "", "a <think>b</think>"),
        ("<think>never closed <", "never closed <", ""),
        ("Use <think> and </think>.", "", "Use <think> and </think>."),
        (" <thinker>", "", " <thinker>"),
        ("<thi", "", "<thi"),
    ],
)
@given(size=st.integers(1, 9))
def test_only_a_leading_think_block_is_reasoning_however_it_is_split(text, thought, reply, size):
    events, parts = streamed(lambda draft: [draft.text(text[at : at + size]) for at in range(0, len(text), size)])
    assert (
        AssistantMessage(parts).text == "".join(event.text for event in events if event.type == "text_delta") == reply
    )
    assert "".join(part.text for part in parts if isinstance(part, Reasoning)) == thought
    assert "".join(event.text for event in events if event.type == "reasoning_delta").strip() == thought
