import json

import pytest

from outlast.base.errors import InvalidInput, ToolError
from outlast.cli.agents.options import AgentOptions
from outlast.toolkit import mcp_config

AS_SAVED = """\ufeff{
  // The editor's own.
  "inputs": [],
  "servers": {
    "git": {"command": "uvx mcp-server-git", "env": {"PORT": 80, "DEBUG": true, "NONE": null},},
    "local": {"type": "stdio", "command": "${TOOLS}/serve", "cwd": "sub", "timeout": 60000},
    "files": {"command": "npx", "args": ["${workspaceFolder}/src", "${MODE:-slow}", "${env:TOOLS}"]},
    /* Two for the web. */
    "web": {"type": "http", "url": "${BASE:-https://example.com}/mcp", "headers": {"X-Key": "${KEY}"}},
    "old": {"url": "https://example.com/sse", "env": {}},
    "off": {"disabled": true, "type": "unheard of"},
  },
}""".replace("\n", "\r\n")


def test_a_file_is_read_as_people_save_it_and_variables_are_filled_on_connecting(put, root, monkeypatch):
    git, local, files, web, old = (each.server for each in mcp_config(put(".vscode/mcp.json", AS_SAVED)))
    with pytest.raises(ToolError, match='"local" needs the variable TOOLS'):
        local.target()
    for name, value in {"TOOLS": "/my tools", "KEY": "s3cret-value", "MODE": ""}.items():
        monkeypatch.setenv(name, value)

    assert (git.words, git.cwd, git.env) == (["uvx", "mcp-server-git"], root, {"PORT": "80", "DEBUG": "true"})
    assert (local.target().words, local.cwd) == (["/my tools/serve"], root / "sub")
    assert files.target().words == ["npx", f"{root}/src", "slow", "/my tools"]
    assert (web.target().url, web.sse, old.sse) == ("https://example.com/mcp", False, True)
    assert (
        web.target().redactor.text("s3cret-value at https://example.com") == "[hidden] at https://example.com"
    )


def test_a_program_with_a_space_is_found_from_the_files_folder_and_variables_may_have_dots(put):
    put("my tools/serve")
    entry = {"command": "./my tools/serve", "env": {"log.level": "warn", "api-version": "2"}}
    target = mcp_config(put(".mcp.json", json.dumps({"a": entry})))[0].server.target()
    assert (target.words, target.env) == ([entry["command"]], entry["env"])


def test_odd_names_get_distinct_prefixes_and_a_spelled_out_secret_is_hidden(put):
    names = ["a.b", "a b", "日本", "", "github.com/example/" + "x" * 200]
    servers = {name: {"command": "serve", "env": {"API_TOKEN": "spelled-out"}} for name in names}
    found = mcp_config(put(".mcp.json", json.dumps(servers)))
    assert len({each.server.prefix for each in found} - {""}) == len(names)
    assert found[0].server.target().redactor.text("spelled-out") == "[hidden]"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{\n"mcpServers": {"a" 1}}', "not valid JSON: line 2"),
        ("", "not valid JSON"),
        ("[" * 5000, "not valid JSON"),
        ('{"mcp": {"a": {}}}', 'needs an object "mcpServers"'),
        ('{"servers": {"a": "serve"}}', 'Server "a" in .* must be an object'),
        ('{"servers": {"a": {}}}', "either a command or a url"),
        ('{"servers": {"a": {"type": "ws", "url": "ws://example.com"}}}', 'the type "ws"'),
        ('{"servers": {"a": {"url": "example.com"}}}', "a url looks like"),
        ('{"servers": {"a": {"command": "x", "args": "y"}}}', "args"),
        ('{"servers": {"a": {"command": "x", "env": {"K": "${input:key}"}}}}', "asks an editor"),
        ('{"servers": {"a": {"command": "x", "envFile": ".env"}}}', "envFile"),
    ],
    ids=lambda each: each[:30],
)
def test_a_mistake_is_named(text, why, put):
    with pytest.raises(InvalidInput, match=why):
        mcp_config(put(".mcp.json", text))


def test_only_a_file_that_is_named_is_read_and_the_agent_cannot_rewrite_it(put, root):
    file = put(".mcp.json", '{"mcpServers": {"git": {"command": "serve"}}}')
    with pytest.raises(InvalidInput, match='Did you mean "git"'):
        mcp_config(file, {"gti": {}})
    assert AgentOptions(model="openai-chat:gpt-4o", folder=root).build().toolsets == ()

    toml = put("team/a.toml", 'model = "openai-chat:gpt-4o"\nmcp_config = "../.mcp.json"')
    agent = AgentOptions(file=toml, folder=root).build()
    assert [each.name for each in agent.toolsets] == ["git"]
    assert "write:.mcp.json" in map(str, agent.policy.deny)
