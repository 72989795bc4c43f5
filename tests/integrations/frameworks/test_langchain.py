import asyncio
import gc
import inspect
from typing import Annotated

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt
from opentelemetry import trace

import otel_agent
from tests.integrations.frameworks.agents import TASK, graph
from tests.integrations.frameworks.tools import (
    DELEGATE,
    SEARCH,
    assert_child_rolls_up,
    outcomes,
    search,
)
from tests.support.telemetry import ours

START_STATE = {"messages": TASK}
THREAD = {"configurable": {"thread_id": 7}}


@pytest.fixture(params=["invoke", "ainvoke", "stream"])
def run(request):
    runner = asyncio.Runner()
    yield {
        "invoke": lambda agent, *args: agent.invoke(*args),
        "ainvoke": lambda agent, *args: runner.run(agent.ainvoke(*args)),
        "stream": lambda agent, *args: list(agent.stream(*args, stream_mode="messages")),
    }[request.param]
    runner.close()


def test_a_graph_inside_a_tool_is_a_child_run(telemetry, model, run):
    def delegate(input: str) -> str:
        """Delegate."""
        return graph(model, [search], None).invoke({"messages": input})["messages"][-1].content

    model.will(DELEGATE, SEARCH)
    run(graph(model, [delegate]), START_STATE)
    assert_child_rolls_up(telemetry, "delegate")


def test_a_graph_as_a_node_is_a_child_run_named_after_the_node(telemetry, model, run):
    model.will(SEARCH)
    team = StateGraph(MessagesState).add_node("expert", graph(model, [search], None))
    run(team.add_edge(START, "expert").compile(), START_STATE)

    assert outcomes(telemetry) == [("test-agent", "ok"), ("expert", "ok")]
    parent, child = telemetry.runs()
    assert ours(parent, "run.total_cost") == ours(child, "run.cost")


def test_an_interrupt_is_a_pause(telemetry, model, run):
    @otel_agent.tool
    def search(query: str) -> str:
        """Asks first."""
        return interrupt("May I?")

    model.will(SEARCH)
    agent = graph(model, [search], checkpointer=InMemorySaver())
    run(agent, START_STATE, THREAD)
    run(agent, Command(resume="yes"), THREAD)

    assert outcomes(telemetry) == [("researcher", "unfinished"), ("researcher", "ok")]
    assert {each.attributes["gen_ai.conversation.id"] for each in telemetry.runs()} == {"7"}
    assert [ours(each, "tool.paused") for each in telemetry.tools()] == [True, None]
    assert all(span.status.is_ok for span in telemetry.spans())
    assert telemetry.total("tool_calls", outcome="failed") == 0


def test_streams_are_still_generator_functions(telemetry, model):
    agent = graph(model, [])  # LangChain looks at this to choose how to call a function
    assert inspect.isgeneratorfunction(agent.stream) and inspect.isasyncgenfunction(agent.astream)


def test_a_breakpoint_is_a_pause(telemetry, model, run):
    model.will(SEARCH)
    agent = graph(model, [search], checkpointer=InMemorySaver(), interrupt_before=["tools"])
    run(agent, START_STATE, THREAD)
    assert outcomes(telemetry) == [("researcher", "unfinished")]


def test_a_handover_to_the_graph_above_is_neither_pause_nor_failure(telemetry, model, run):
    def transfer(call_id: Annotated[str, InjectedToolCallId]):
        """Hand over."""
        told = ToolMessage("Handed over.", tool_call_id=call_id)
        return Command(goto="expert", graph=Command.PARENT, update={"messages": [told]})

    model.will([("transfer", {})])
    team = StateGraph(MessagesState).add_node("triage", graph(model, [transfer], "triage"))
    team.add_node("expert", lambda state: {"messages": "Done."}).add_edge(START, "triage")
    run(team.compile(name="team"), START_STATE)

    assert outcomes(telemetry) == [("team", "ok"), ("triage", "ok")]
    assert [ours(each, "tool.result_chars") for each in telemetry.tools()] == [12]


def test_a_made_up_tool_is_a_failed_step_and_no_series(telemetry, model, run):
    model.will([("serach", {"query": "a"})])
    run(graph(model, [search]), START_STATE)
    assert [ours(each, "error.code") for each in telemetry.tools()] == ["tool_failed"]
    assert "unknown_tool" in ours(telemetry.run(), "run.findings")
    assert [p.attributes["tool"] for p in telemetry.points("otel_agent.tool_calls") if p.value] == [
        "unknown"
    ]


def test_the_recursion_limit_fails_the_run(telemetry, run):
    loop = StateGraph(MessagesState).add_node("again", lambda state: {})
    loop.add_edge(START, "again").add_edge("again", "again")
    with pytest.raises(GraphRecursionError):
        run(loop.compile(), START_STATE, {"recursion_limit": 3, "run_name": "loop"})
    assert outcomes(telemetry) == [("loop", "failed")]


def test_a_stream_left_early_is_unfinished_and_leaks_no_context(telemetry, model):
    model.will(SEARCH)
    for _ in graph(model, [search]).stream(START_STATE):
        assert not trace.get_current_span().is_recording()
        break
    gc.collect()
    assert [ours(each, "run.outcome") for each in telemetry.ended("invoke_agent")] == ["unfinished"]


@pytest.mark.parametrize("with_id", [True, False])
def test_an_error_that_the_tool_handles_is_a_failure(telemetry, with_id):
    def refuse(query: str) -> str:
        """Refuses."""
        raise ToolException("Not today.")

    handled = StructuredTool.from_function(refuse, handle_tool_error=True)
    call = {"type": "tool_call", "id": "1", "name": "refuse", "args": {"query": "a"}}
    result = handled.invoke(call if with_id else call["args"])
    assert getattr(result, "content", result) == "Not today."
    assert [t.attributes["error.type"] for t in telemetry.tools()] == [
        "langchain_core.ToolException"
    ]


def test_injected_state_is_no_part_of_the_input_hash(telemetry):
    @tool
    def look(query: str, state: Annotated[dict, InjectedState]) -> str:
        """Looks."""
        return "seen"

    for round in range(2):
        look.invoke({"query": "a", "state": {"round": round}})
    first, second = (ours(each, "input_hash") for each in telemetry.tools())
    assert first == second


def test_graphs_side_by_side_never_mix_even_where_ids_repeat(telemetry, model):
    model.new_id = lambda: "call_0"
    model.then = lambda body: "Done." if len(body["messages"]) > 1 else SEARCH

    def agent(size):
        async def search(query: str) -> str:
            """Search."""
            await asyncio.sleep(size % 3 / 100)
            return "x" * size

        return graph(model, [search], str(size))

    async def main():
        await asyncio.gather(*(agent(size).ainvoke(START_STATE) for size in range(1, 13)))

    asyncio.run(main())
    names = {run.context.span_id: run.name for run in telemetry.runs()}
    assert sorted(
        (ours(t, "tool.result_chars"), names[t.parent.span_id]) for t in telemetry.tools()
    ) == [(size, f"invoke_agent {size}") for size in range(1, 13)]
