import copy
import pickle
import sys
from types import ModuleType

import pytest

import otel_agent
from tests.support.agents import tool_loop
from tests.support.provider import chat, tool_call
from tests.support.telemetry import ours


def look_up():
    return "found"


@pytest.fixture
def app(monkeypatch, provider):
    module = ModuleType("shelf_app")
    monkeypatch.setitem(sys.modules, "shelf_app", module)
    provider.will(chat(calls=[tool_call("search")]), chat())
    return module


def seen(telemetry):
    return [(tool.name, ours(tool, "tool.inferred")) for tool in telemetry.tools()]


@pytest.mark.parametrize(
    ("registry", "find"),
    [
        ({"search": look_up}, lambda tools: tools["search"]),
        ({"search": otel_agent.tool(look_up)}, lambda tools: tools["search"]),
        ({"search": {"fn": look_up, "schema": {}}}, lambda tools: tools["search"]["fn"]),
        ([{"name": "search", "function": look_up}], lambda tools: tools[0]["function"]),
        ([type(look_up)(look_up.__code__, {}, "search")], lambda tools: tools[0]),
    ],
)
def test_each_shape_is_patched_and_put_back(telemetry, client, app, registry, find):
    app.TOOLS, original = registry, find(registry)
    telemetry.start(tools="shelf_app:TOOLS")
    tool_loop(client, {"search": lambda: find(registry)()})

    assert seen(telemetry) == [("execute_tool search", False)]
    assert find(registry) == original and find(copy.deepcopy(registry))() == "found"
    otel_agent.uninstrument()
    assert find(registry) is original


def test_a_patched_registry_can_be_pickled(telemetry, client, app):
    app.TOOLS = {"search": look_up}
    telemetry.start(tools="shelf_app:TOOLS")
    tool_loop(client, app.TOOLS)
    assert pickle.loads(pickle.dumps(app.TOOLS))["search"] is look_up


def test_a_sub_agent_in_a_registry_is_a_child_run(telemetry, client, app):
    app.TOOLS = {"search": otel_agent.run("expert")(look_up)}
    telemetry.start(tools="shelf_app:TOOLS")
    tool_loop(client, app.TOOLS)
    (tool,), (_, child) = telemetry.tools(), telemetry.runs()
    assert child.parent.span_id == tool.context.span_id


@pytest.mark.parametrize(
    ("registry", "told"),
    [
        (None, "no such name"),
        ((look_up,), "this tuple is not"),
        ([{"type": "function", "function": {"name": "search"}}], "this list is not"),
    ],
)
def test_a_wrong_name_warns_once_and_tools_are_inferred(
    telemetry, client, app, caplog, registry, told
):
    app.TOOLS = registry
    telemetry.start(tools="shelf_app:TOOLS")
    tool_loop(client, {"search": look_up})
    (warning,) = caplog.messages
    assert "OTEL_AGENT_TOOLS = 'shelf_app:TOOLS'" in warning and told in warning
    assert seen(telemetry) == [("execute_tool search", True)]


def test_the_script_itself_under_the_launcher(provider, programs, receiver):
    provider.will(chat(calls=[tool_call("early")]), chat(calls=[tool_call("late")]), chat())
    result = programs.run(
        """
        def early():
            TOOLS["late"] = lambda: 1 / 0
            return "found"

        TOOLS = {"early": early}
        messages = [{"role": "user", "content": "Go."}]
        while True:
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            messages.append(message := reply.choices[0].message)
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                try:
                    result = TOOLS[call.function.name]()
                except Exception:
                    result = "Sorry."
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        """,
        {**receiver.settings, "OTEL_AGENT_TOOLS": "__main__:TOOLS"},
    )
    assert (result.status, result.err) == (0, "")
    tools = [span.attributes for span in receiver.named("execute_tool")]
    assert [(each["otel_agent.tool.inferred"], each.get("error.type")) for each in tools] == [
        (False, None),
        (False, "ZeroDivisionError"),
    ]
    assert receiver.outcomes() == ["degraded"]
