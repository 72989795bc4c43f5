import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import otel_agent
from tests.support.agents import async_tool_loop, tool_loop
from tests.support.provider import chat, tool_call
from tests.support.telemetry import ours


def test_a_tool_loop_is_one_trace(telemetry, provider, client):
    provider.will(*(chat(calls=[tool_call("search", {"page": n})]) for n in range(19)), chat())
    tool_loop(client, {"search": lambda page: f"page {page}"})

    run = telemetry.run()
    steps = telemetry.calls() + telemetry.tools()
    assert len(steps) == 39
    assert {step.parent.span_id for step in steps} == {run.context.span_id}
    assert run.name == "invoke_agent test-agent"
    assert run.end_time == telemetry.calls()[-1].end_time
    assert (ours(run, "run.outcome"), ours(run, "run.rounds")) == ("ok", 20)
    assert (ours(run, "run.input_tokens"), ours(run, "run.output_tokens")) == (200, 100)
    assert ours(run, "run.cost") == pytest.approx(200 * 0.15e-6 + 100 * 0.6e-6)
    assert all(ours(tool, "tool.inferred") for tool in telemetry.tools())


def _same_ids_for_everyone(received):
    messages = received.body["messages"]
    rounds = sum(message["role"] == "tool" for message in messages)
    return chat() if rounds == 3 else chat(calls=[tool_call("look", id="call_0")])


def _assert_fifty_whole_traces(telemetry):
    assert [ours(run, "run.rounds") for run in telemetry.runs()] == [4] * 50
    assert [ours(run, "run.tool_calls") for run in telemetry.runs()] == [3] * 50
    sizes = {}
    for tool in telemetry.tools():
        sizes.setdefault(tool.context.trace_id, set()).add(ours(tool, "tool.result_chars"))
    assert sorted(map(tuple, sizes.values())) == [(n,) for n in range(1, 51)]


@pytest.mark.parametrize("hook", [otel_agent.tool("look"), lambda function: function])
def test_fifty_threads_with_one_prompt_never_mix(telemetry, provider, client, hook):
    provider.respond = _same_ids_for_everyone
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda n: tool_loop(client, {"look": hook(lambda: "x" * n)}), range(1, 51)))
    _assert_fifty_whole_traces(telemetry)


@pytest.mark.parametrize("hook", [otel_agent.tool("look"), lambda function: function])
def test_fifty_tasks_with_one_prompt_never_mix(telemetry, provider, async_client, hook):
    provider.respond = _same_ids_for_everyone

    async def main():
        async with async_client() as client:
            tools = [{"look": hook(lambda n=n: "x" * n)} for n in range(1, 51)]
            await asyncio.gather(*(async_tool_loop(client, each) for each in tools))

    asyncio.run(main())
    _assert_fifty_whole_traces(telemetry)
