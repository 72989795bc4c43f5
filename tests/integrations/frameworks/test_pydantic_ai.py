import asyncio

import pydantic
import pytest
from pydantic_ai import ApprovalRequired, BinaryContent, DeferredToolRequests, RunContext, Tool

import otel_agent
from tests.integrations.frameworks.agents import TASK, pydantic_agent
from tests.integrations.frameworks.tools import (
    BROKEN,
    DELEGATE,
    SEARCH,
    assert_child_rolls_up,
    broken,
    outcomes,
    search,
)
from tests.support.telemetry import ours


def test_an_agent_inside_a_tool_is_a_child_run(telemetry, model):
    async def delegate(input: str) -> str:
        return (await pydantic_agent(model, [search], "expert").run(input)).output

    model.will(DELEGATE, SEARCH)
    pydantic_agent(model, [delegate]).run_sync(TASK)
    assert_child_rolls_up(telemetry, "expert")


def test_an_agent_is_still_named_after_its_variable(telemetry, model):
    async def main():
        librarian = pydantic_agent(model, [], None)
        async with librarian.iter(TASK) as steps:
            async for _ in steps:
                pass
        return librarian.name

    assert asyncio.run(main()) == "librarian"
    assert outcomes(telemetry) == [("librarian", "ok")]


def test_waiting_for_approval_is_a_pause(telemetry, model):
    @otel_agent.tool
    def look_up(context: RunContext, query: str) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return "found"

    model.will(SEARCH)
    tools = [Tool(look_up, name="search")]
    agent = pydantic_agent(model, tools, output_type=[str, DeferredToolRequests])
    waiting = agent.run_sync(TASK)
    approved = waiting.output.build_results(approve_all=True)
    agent.run_sync(message_history=waiting.all_messages(), deferred_tool_results=approved)

    assert outcomes(telemetry) == [("researcher", "unfinished"), ("researcher", "ok")]
    assert [ours(tool, "tool.paused") for tool in telemetry.tools()] == [True, None]
    assert all(span.status.is_ok for span in telemetry.spans())


def test_an_error_that_escapes_fails_the_run_as_a_tools(telemetry, model):
    model.will(BROKEN)
    with pytest.raises(LookupError):
        pydantic_agent(model, [broken]).run_sync(TASK)
    assert outcomes(telemetry) == [("researcher", "failed")]
    assert ours(telemetry.run(), "error.code") == "tool_failed"


def test_bad_arguments_and_a_made_up_name_are_failed_tools(telemetry, model):
    model.will([("search", {"query": ["a"]})], [("serach", {})], SEARCH)
    pydantic_agent(model, [search]).run_sync(TASK)

    tools = telemetry.tools()
    assert [ours(tool, "error.code") for tool in tools] == ["tool_failed", "tool_failed", None]
    assert ours(tools[2], "retry_count") == 1
    assert {"bad_tool_arguments", "unknown_tool"} <= set(ours(telemetry.run(), "run.findings"))
    assert telemetry.total("tool_calls", tool="serach") == 0


def test_a_structured_answer_is_no_tool(telemetry, model):
    class Answer(pydantic.BaseModel):
        title: str

    model.will(SEARCH, [("final_result", {"title": "Emma"})])
    assert pydantic_agent(model, [search], output_type=Answer).run_sync(TASK).output.title == "Emma"
    assert outcomes(telemetry) == [("researcher", "ok")]
    assert [tool.name for tool in telemetry.tools()] == ["execute_tool search"]


def test_an_image_is_neither_oversized_nor_empty(telemetry, model):
    def search(query: str):
        return BinaryContent(b"x" * 200_000, media_type="image/png")

    model.will(*([("search", {"query": query})] for query in "abc"))
    pydantic_agent(model, [search]).run_sync(TASK)
    assert ours(telemetry.run(), "run.findings") == ()


def test_a_sync_stream_is_one_run(telemetry, model):
    model.will(SEARCH)
    with pydantic_agent(model, [search]).run_stream_sync(TASK) as result:
        assert result.get_output() == "Done."
    assert [ours(run, "run.outcome") for run in telemetry.ended("invoke_agent")] == ["ok"]
    assert ours(telemetry.run(), "run.rounds") == 2


@pytest.mark.parametrize("streams", [False, True])
def test_its_own_spans_do_not_double_the_tokens(telemetry, model, streams):
    model.will(SEARCH)
    agent = pydantic_agent(model, [search])
    agent.instrument = True

    async def ignore(context, events):
        async for _ in events:
            pass

    agent.run_sync(TASK, event_stream_handler=ignore if streams else None)
    spans = telemetry.spans()
    assert "pydantic-ai" in {span.instrumentation_scope.name for span in spans}
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 20
    assert [ours(span, "run.input_tokens") for span in spans if ours(span, "run.id")] == [20]
