import json

import pytest

from flue.models.http.sse import EventParser


def events_in(body, size):
    parser = EventParser()
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    return [data for piece in (*pieces, b"") for data in parser.feed(piece) if data]


@pytest.mark.parametrize("size", [1, 2, 1000])
@pytest.mark.parametrize(
    "body",
    [
        b"\xef\xbb\xbfdata: {}\n\n",
        b"event: ping\ndata: alive\n\ndata: {}\n\n",
        b'data: {"message": "hi"}\nevent: ping\n\ndata: {}\n\n',
        b"data: ping\n\ndata: {}\n\n",
        b"event: queue\ndata: position 3\n\ndata: {}\n\n",
        b"event: ping\n\ndata:{}\r\r",
        b": comment\r\nid: 1\r\nretry: 5\r\ndata: {}\r\n\r\n",
    ],
)
def test_only_the_content_reaches_the_reader(body, size):
    assert events_in(body, size) == [b"{}"]


@pytest.mark.parametrize("name", [b"", b"event: content_block_delta\n", b"event: ping\n\n"])
def test_damaged_content_is_not_skipped(name):
    assert events_in(name + b'data: xt":"not"}\n\n', 1000) == [b'xt":"not"}']


def test_an_error_event_in_plain_text_is_an_error():
    [data] = events_in(b"event: error\ndata: upstream died\n\n", 1000)
    assert json.loads(data) == {"error": "upstream died"}
