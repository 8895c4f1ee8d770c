import json

import pytest
from msgspec.structs import replace

from flue.authoring.mcp_connection import McpConnection
from flue.errors import FlueError
from flue.project.mcp_file import read_mcp_file
from tests.mcp.support import SERVER, use

CLEAN = """{
  "mcpServers": {
    "db": {"command": "npx", "args": ["-y", "server", "a//b", "x,]"], "env": {"DB_TOKEN": "${TOKEN}"}},
    "docs": {"type": "http", "url": "${ORIGIN:-https://example.test}/mcp", "headers": {"X-Key": "k ${TOKEN}"}}
  }
}
"""
EXPECTED = [
    McpConnection("db", command=("npx", "-y", "server", "a//b", "x,]"), env={"DB_TOKEN": "t$1${X}"}),
    McpConnection("docs", url="https://example.test/mcp", headers={"X-Key": "k t$1${X}"}),
]


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, monkeypatch, warnings):
    monkeypatch.setenv("TOKEN", "t$1${X}")
    monkeypatch.setenv("EMPTY", "")
    for name in ("ORIGIN", "UNSET"):
        monkeypatch.delenv(name, raising=False)

    def read(content):
        text = json.dumps({"mcpServers": {"s": content}}) if isinstance(content, dict) else content
        (file := tmp_path / ".mcp.json").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_mcp_file(file, warnings.append)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff\n" + CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace('"db"', '// it\'s "ours"\n /* a,\n b */ "db"').replace("}}\n", "}}, // last\n"),
        CLEAN.replace("mcpServers", "servers").replace("${TOKEN}", "${env:TOKEN}"),
        CLEAN.replace('"http"', '"streamable-http"').replace('"command"', '"alwaysAllow": [], "command"'),
        CLEAN.replace('"type": "http", "url"', '"httpUrl"'),
        json.dumps(json.loads(CLEAN)["mcpServers"]),
        CLEAN.encode("utf-16"),
    ],
    ids=["clean", "windows", "comments", "vscode", "other-keys", "http-url", "bare", "utf-16"],
)
def test_a_file_reads_the_same_however_it_was_saved(read, text, tmp_path):
    expected = [replace(EXPECTED[0], cwd=str(tmp_path)), EXPECTED[1]]
    assert read(text) == [replace(connection, from_mcp_file=True) for connection in expected]


@pytest.mark.parametrize("text", ["", "\n", "{}", '{"mcpServers": {}}', {"command": "${UNSET}", "disabled": True}])
def test_a_file_may_name_no_server(read, text):
    assert read(text) == []


def test_every_kind_of_value_becomes_text(read, tmp_path):
    args = ["${EMPTY}", "${EMPTY:-a}", "${UNSET:-}", "${UNSET:-b:c}", "$TOKEN", 80, "${workspaceFolder}"]
    (server,) = read({"command": "x", "args": args, "env": {"ON": True}, "optional": True})
    assert server.command == ("x", "", "a", "", "b:c", "$TOKEN", "80", str(tmp_path))
    assert (server.env, server.optional) == ({"ON": "true"}, True)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"mcpServers": ', "not valid JSON"),
        ("[]", "must hold"),
        ('{"é": {}}'.encode("latin-1"), "save it as UTF-8"),
        ({}, 'server \'s\': give either "command" or "url"'),
        ({"command": "x", "args": "-y"}, "$.args"),
        ({"type": "ws", "url": "ws://example.test"}, "'ws' is not supported"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(read, content, words):
    with pytest.raises(FlueError) as caught:
        read(content)
    assert caught.value.type == "config_invalid"
    assert ".mcp.json" in caught.value.message and words in caught.value.message


@pytest.mark.parametrize("reference", ["${UNSET}", "${input:key}"])
def test_only_the_server_that_needs_an_unset_variable_is_skipped(read, warnings, reference):
    servers = {"needy": {"command": "x", "env": {"A": reference}}, "fine": {"command": "y"}}
    assert [server.name for server in read(json.dumps(servers))] == ["fine"]
    (warning,) = warnings
    assert f"without the MCP server 'needy' of .mcp.json: {reference} is not set" in warning


def test_a_server_starts_in_its_cwd(read, tmp_path):
    (folder := tmp_path / "my $folder").mkdir()
    seen = use(tmp_path, read({"command": SERVER, "cwd": folder.name}), ("mcp__s__environment", {}))
    assert json.loads(seen.results[0])["cwd"] == str(folder)
