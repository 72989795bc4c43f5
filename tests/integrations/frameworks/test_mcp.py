import asyncio
import json
import subprocess
import sys

import agents
import pytest
from mcp import types
from mcp.server.lowlevel import Server

import otel_agent
from tests.integrations.frameworks.agents import TASK, mcp_client, mcp_server, openai_agent
from tests.integrations.frameworks.tools import BROKEN, SEARCH, broken, outcomes, search
from tests.support.programs import BIN
from tests.support.telemetry import ours

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("shelf")

@server.tool()
def search(query: str) -> str:
    return "found"

@server.tool()
def broken(query: str) -> str:
    raise LookupError("no shelf")

server.run()
"""


def call(server, *names, **options):
    async def main():
        async with mcp_client(server, **options) as client:
            await client.list_tools()
            return [await client.call_tool(name, {"query": "a"}) for name in names]

    return asyncio.run(main())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_client_server_and_function_are_one_step_with_the_true_error(telemetry, mode):
    (result,) = call(mcp_server([otel_agent.tool(broken)]), "broken", mode=mode)
    assert result.is_error
    (tool,) = telemetry.tools()
    assert tool.attributes["error.type"] == "LookupError"
    assert "tools/call broken" in [span.name for span in telemetry.spans()]


def test_an_error_flag_with_no_content_is_a_failure(telemetry):
    async def refuse(context, params):
        return types.CallToolResult(content=[], is_error=True)

    async def nothing(context, params):
        return types.ListToolsResult(tools=[])

    call(Server("plain", on_call_tool=refuse, on_list_tools=nothing), "refuse")
    assert [tool.status.is_ok for tool in telemetry.tools()] == [False]
    assert telemetry.total("tool_calls", outcome="failed") == 1


def test_a_name_that_the_server_lacks_makes_no_series(telemetry):
    call(mcp_server([search]), "serach", "saerch")
    assert telemetry.total("tool_calls", tool="unknown", outcome="failed") == 2


def test_an_image_counts_for_no_characters(telemetry):
    def search(query: str):
        image = types.ImageContent(type="image", data="A" * 200_000, mime_type="image/png")
        return [types.TextContent(type="text", text="A map."), image]

    call(mcp_server([search]), "search")
    assert [ours(tool, "tool.result_chars") for tool in telemetry.tools()] == [6]


def test_an_agent_over_a_server_in_another_process(telemetry, model, tmp_path):
    (script := tmp_path / "server.py").write_text(SERVER)

    async def main():
        command = {"command": sys.executable, "args": [str(script)]}
        async with agents.mcp.MCPServerStdio(command, client_session_timeout_seconds=120) as server:
            await agents.Runner.run(openai_agent(model, [], mcp_servers=[server]), TASK)

    model.will(SEARCH, BROKEN, SEARCH + [("search", {"query": "b"})])  # noqa: RUF005
    asyncio.run(main())
    assert outcomes(telemetry) == [("researcher", "degraded")]
    assert [tool.status.is_ok for tool in telemetry.tools()] == [True, False, True, True]
    assert not any(ours(tool, "tool.inferred") for tool in telemetry.tools())


def test_a_server_counts_only_the_calls_that_no_caller_traces(receiver, tmp_path, monkeypatch):
    (script := tmp_path / "server.py").write_text(SERVER)
    for name, value in receiver.settings.items():
        monkeypatch.setenv(name, value)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    line = [BIN / "opentelemetry-instrument", sys.executable, script]
    with subprocess.Popen(line, text=True, **pipes) as server:

        def send(method, id=None, **params):
            message = {"jsonrpc": "2.0", "method": method, "params": params}
            print(json.dumps(message | ({"id": id} if id else {})), file=server.stdin, flush=True)
            return id and json.loads(server.stdout.readline())["result"]

        me = {"name": "desktop", "version": "1"}
        send("initialize", 1, protocolVersion="2025-06-18", capabilities={}, clientInfo=me)
        send("notifications/initialized")
        assert send("tools/call", 2, name="broken", arguments={"query": "a"})["isError"]
        traced = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
        send("tools/call", 3, name="search", arguments={"query": "a"}, _meta=traced)

    tools = [
        s for s in receiver.spans if s.attributes.get("gen_ai.operation.name") == "execute_tool"
    ]
    assert sorted(span.name for span in tools) == ["execute_tool broken", "tools/call search"]
    assert receiver.named("execute_tool")[0].attributes["error.type"] == "LookupError"
    assert receiver.total("otel_agent.tool_calls") == 1
