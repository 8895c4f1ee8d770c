import asyncio
import base64
import json

import pytest

from flue._util import stdio
from flue.authoring.mcp_connection import McpConnection
from flue.authoring.tools import ToolError
from flue.errors import FlueError
from flue.messages import IMAGE_BYTES, Image
from tests.mcp.server import PNG
from tests.mcp.support import scripted, use
from tests.support.command import is_running


def unavailable(folder, *connections):
    with pytest.raises(FlueError) as caught:
        use(folder, connections)
    assert caught.value.type == "mcp_unavailable"
    return caught.value.message


def answered(folder, *content, **rest):
    return use(folder, [scripted()], ("mcp__s__answer", {"content": list(content), **rest})).results[0]


def test_a_noisy_server_delivers_a_long_line(tmp_path):
    seen = use(tmp_path, [scripted("noisy")], ("mcp__s__big", {"size": 2 * 2**20}))
    assert seen.results == ["start" + "x" * 2 * 2**20 + "end"]
    lines = ("Welcome to the server!", "42", '{"level": "info"}')
    assert seen.notices == [f"MCP server 's' printed: {line}" for line in lines]


def test_a_line_past_the_limit_fails_its_call(tmp_path, monkeypatch):
    monkeypatch.setattr(stdio, "LINE_BYTES", 2**20)
    (error,) = use(tmp_path, [scripted()], ("mcp__s__big", {"size": 3 * 2**20})).results
    assert isinstance(error, ToolError) and "over 1 MB" in str(error)


@pytest.mark.parametrize("quirks", [["pages"], ["pages", "circle"]])
def test_every_page_of_tools_gets_legal_unique_names_that_reach_their_tools(tmp_path, quirks):
    names = list(use(tmp_path, [scripted(*quirks)]).tools)
    assert names[1] == "mcp__s__a_b"
    assert all(len(name) <= 64 and name.isascii() and name.isidentifier() for name in names)
    results = use(tmp_path, [scripted(*quirks)], *((name, {}) for name in names)).results
    assert results == [f"{name} was called" for name in ("a.b", "a_b", "x" * 90, "x" * 89 + "y", "ünï cödé")]


def test_servers_whose_names_become_alike_keep_their_own_tools(tmp_path):
    servers = [scripted(name=name, tools=("environment",), env={"WHO": name}) for name in ("my db", "my.db", "my_db")]
    names = list(use(tmp_path, servers).tools)
    results = use(tmp_path, servers, *((name, {}) for name in names)).results
    assert [json.loads(result)["WHO"] for result in results] == ["my db", "my.db", "my_db"]
    assert names[2] == "mcp__my_db__environment"


@pytest.mark.parametrize("quirk", ["old", "new", "slow"])
def test_a_server_may_know_only_one_generation_of_the_protocol_or_start_slowly(tmp_path, quirk):
    assert use(tmp_path, [scripted(quirk)], ("mcp__s__big", {"size": 0})).results == ["startend"]


def test_servers_start_together(tmp_path):
    """Neither answers until the other has started."""
    tools = use(tmp_path, [scripted("gated", name="a"), scripted("gated", name="b")]).tools
    assert {"mcp__a__answer", "mcp__b__answer"} <= set(tools)


def test_tools_narrows_the_list(tmp_path):
    assert list(use(tmp_path, [scripted("resources", tools=("big",))]).tools) == ["mcp__s__big"]


def test_an_unknown_name_in_tools_is_refused(tmp_path):
    assert "no tool 'bug'. Choose among: answer, " in unavailable(tmp_path, scripted(tools=("bug",)))


def test_a_server_without_tools_is_mentioned(tmp_path):
    seen = use(tmp_path, [scripted("toolless")])
    assert (seen.tools, seen.notices) == ({}, ["MCP server 's' offers no tools"])


def test_a_listing_that_is_not_mcp_is_refused_in_one_line(tmp_path):
    assert unavailable(tmp_path, scripted("nameless")).endswith("is not valid MCP (tools.8.name: Field required)")


def test_a_server_that_exits_at_once_is_reported_with_its_last_words(tmp_path):
    broken = McpConnection("db", command=("sh", "-c", "echo no such database >&2; exit 3"))
    message = unavailable(tmp_path, scripted("mute"), broken)
    assert "'db'" in message and "exit status 3" in message and message.endswith("no such database")
    assert not any(map(is_running, (tmp_path / "pids").read_text().split() if (tmp_path / "pids").exists() else ()))


def test_an_exit_is_noticed_while_a_grandchild_holds_the_pipes(tmp_path):
    assert "exit status 3" in unavailable(tmp_path, McpConnection("s", command=("sh", "-c", "sleep 600 & exit 3")))


def test_a_missing_program_is_named(tmp_path):
    message = unavailable(tmp_path, McpConnection("s", command=("no-such-program",)))
    assert "no-such-program: No such file or directory. Install it" in message
    assert "nowhere: No such file or directory. Correct the server's cwd" in unavailable(
        tmp_path, scripted(cwd=str(tmp_path / "nowhere"))
    )


def test_a_server_that_never_answers_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setenv("FLUE_MCP_TIMEOUT", "0.3")
    assert "not ready after 0.3 s; FLUE_MCP_TIMEOUT" in unavailable(tmp_path, scripted("mute"))


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_a_bad_start_up_limit_is_named(tmp_path, monkeypatch, value):
    monkeypatch.setenv("FLUE_MCP_TIMEOUT", value)
    with pytest.raises(FlueError, match="FLUE_MCP_TIMEOUT"):
        use(tmp_path, [scripted()])


def test_an_optional_server_that_fails_is_skipped_with_a_notice(tmp_path):
    seen = use(tmp_path, [McpConnection("extra", command=("false",), optional=True), scripted(tools=("big",))])
    assert list(seen.tools) == ["mcp__s__big"]
    assert "without the optional MCP server 'extra'" in seen.notices[0]


def test_a_crash_fails_every_call_from_then_on(tmp_path):
    for error in use(tmp_path, [scripted()], ("mcp__s__crash", {}), ("mcp__s__big", {"size": 1})).results:
        assert isinstance(error, ToolError) and "the disk is on fire" in str(error)


def test_a_malformed_answer_fails_only_its_call(tmp_path):
    first, second = use(tmp_path, [scripted()], ("mcp__s__garble", {}), ("mcp__s__big", {"size": 0})).results
    assert isinstance(first, ToolError) and second == "startend"


def test_progress_is_logged(tmp_path):
    assert use(tmp_path, [scripted()], ("mcp__s__progress", {"progress": 1, "total": 4})).logs == ["1 of 4"]


def test_an_image_takes_its_type_from_its_bytes(tmp_path):
    assert use(tmp_path, [scripted()], ("mcp__s__picture", {})).results == [["", Image.from_bytes(PNG)]]


def test_a_huge_image_becomes_a_note(tmp_path):
    (note,) = use(tmp_path, [scripted()], ("mcp__s__picture", {"size": IMAGE_BYTES})).results
    assert note.startswith("[an image is left out: it is over 20 MB")


@pytest.mark.parametrize("data", [base64.b64encode(b"<html>").decode(), "not base64!", "é"])
def test_a_bad_image_becomes_a_note_beside_the_text(tmp_path, data):
    image = {"type": "image", "mimeType": "image/png", "data": data}
    assert answered(tmp_path, {"type": "text", "text": "here"}, image).startswith("here\n[an image is left out")


def test_other_content_becomes_text(tmp_path):
    result = answered(
        tmp_path,
        {"type": "resource", "resource": {"uri": "file:///a", "text": "body"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA", "mimeType": "application/zip"}},
        {"type": "resource_link", "uri": "file:///c", "name": "c"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        structuredContent={"n": 1},
    )
    assert result.splitlines() == [
        "[resource file:///a]",
        "body",
        "[resource file:///b is left out: it is binary (application/zip)]",
        "[resource c: file:///c]",
        "[audio content is left out]",
        '{"n":1}',
    ]


def test_structured_content_beside_a_summary_is_kept(tmp_path):
    result = answered(tmp_path, {"type": "text", "text": "2 orders"}, structuredContent={"orders": ["A-17", "B-40"]})
    assert result == '2 orders\n{"orders":["A-17","B-40"]}'


@pytest.mark.parametrize(
    ("texts", "structured"),
    [
        (['{\n "a": 1, "b": 2}'], {"b": 2, "a": 1}),
        (["42"], {"result": 42}),
        (["42"], {"result": "42"}),
        (["a", "b"], {"result": ["a", "b"]}),
        (['{"n": 1}'], {"result": [{"n": 1}]}),
    ],
)
def test_structured_content_that_repeats_the_text_is_not_sent_twice(tmp_path, texts, structured):
    blocks = [{"type": "text", "text": text} for text in texts]
    assert answered(tmp_path, *blocks, structuredContent=structured) == "\n".join(texts)


def test_arguments_are_read_leniently(tmp_path):
    sloppy = {"count": "3", "tags": '["a"]', "note": None}
    (result,) = use(tmp_path, [scripted("more")], ("mcp__s__typed", sloppy)).results
    assert json.loads(result) == {"count": 3, "tags": ["a"]}


def test_a_silent_call_is_cancelled_at_its_timeout(tmp_path):
    calls = [("mcp__s__ignore", {}), ("mcp__s__big", {"size": 0})]
    error, later = use(tmp_path, [scripted("more", timeout=1)], *calls).results
    assert isinstance(error, ToolError) and "no progress for 1 s" in str(error)
    assert later == "startend" and (tmp_path / "cancelled").exists()


def test_progress_extends_a_calls_timeout(tmp_path):
    assert use(tmp_path, [scripted("more", timeout=1.2)], ("mcp__s__crawl", {})).results == ["crawl was called"]


def test_resources_are_listed_page_by_page(tmp_path):
    calls = [("mcp__s__list_resources", {}), ("mcp__s__list_resources", {"cursor": "p2"})]
    first, second = use(tmp_path, [scripted("resources")], *calls).results
    assert first == "note://first (first): The first note\nnote://{name} (any)\n[there are more; pass the cursor p2]"
    assert second == "note://second (second)"


def test_a_resource_is_read(tmp_path):
    calls = [("mcp__s__read_resource", {"uri": uri}) for uri in ("note://first", "note://none")]
    found, missing = use(tmp_path, [scripted("resources")], *calls).results
    assert found == "[resource note://first]\nBuy milk."
    assert isinstance(missing, ToolError) and str(missing) == "Resource not found"


def test_a_server_that_lists_no_resources_gets_tools_for_them_once_it_links_to_one(tmp_path):
    assert "mcp__s__read_resource" not in use(tmp_path, [scripted("unlisted")]).tools
    link = {"content": [{"type": "resource_link", "uri": "note://first", "name": "first"}]}
    calls = [("mcp__s__answer", link), ("mcp__s__read_resource", {"uri": "note://first"})]
    assert use(tmp_path, [scripted("unlisted")], *calls).results[1].endswith("Buy milk.")


def test_an_error_result_is_an_error(tmp_path):
    error = answered(tmp_path, {"type": "text", "text": "no such row"}, isError=True)
    assert isinstance(error, ToolError) and str(error) == "no such row"


def test_broken_unicode_is_replaced(tmp_path):
    assert answered(tmp_path, {"type": "text", "text": "a\ud800b"}) == "a\ufffdb"


def test_a_childs_log_of_our_own_answer_is_not_taken_for_its_answer(tmp_path):
    async def talk():
        command = ["sh", "-c", 'read line; echo "received $line"; echo \'so: {"jsonrpc": "2.0", "id": 1}\'']
        async with stdio.spawn(command, env={}, cwd=tmp_path, on_noise=print) as peer:
            await peer.send({"jsonrpc": "2.0", "id": 1, "result": "ours"})
            return await peer.receive()

    assert asyncio.run(talk()) == {"jsonrpc": "2.0", "id": 1}
