"""Guards inside frameworks, set by the environment alone."""

import asyncio
from contextlib import suppress

import pytest
from agents import Runner
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy

import otel_agent
from tests.integrations.frameworks import agents
from tests.integrations.frameworks.tools import BROKEN, DELEGATE, broken, outcomes, search
from tests.support.telemetry import ours

FRAMEWORKS = [
    *(agents.graph_invoke, agents.graph_astream),
    *(agents.agents_run, agents.agents_run_streamed, agents.pydantic_run_sync),
]
PRICES = '[models."gpt-4o-mini"]\ninput = 1\noutput = 1\n'


def page(query: str) -> str:
    """Reads a long page."""
    return f"{query} " * 2_000


def snowball(model):
    model.input_tokens = lambda received: len(received.raw) // 4
    model.then = lambda body: [("page", {"query": f"{len(model.requests):03}"})]


@pytest.mark.parametrize("agent", FRAMEWORKS)
def test_the_breakers_error_reaches_the_program(telemetry, model, agent):
    telemetry.start(max_tool_failures=3)
    model.then = lambda body: BROKEN
    with pytest.raises(otel_agent.CircuitOpen, match="OTEL_AGENT_MAX_TOOL_FAILURES"):
        agent(model, [broken])
    assert len(model.requests) == 3
    assert outcomes(telemetry) == [("researcher", "stopped")]


@pytest.mark.parametrize("agent", FRAMEWORKS)
def test_a_snowball_stops_within_one_call_of_its_budget(telemetry, model, agent):
    telemetry.start(PRICES, max_run_cost=0.02)
    snowball(model)
    with pytest.raises(otel_agent.BudgetExceeded, match="OTEL_AGENT_MAX_RUN_COST"):
        agent(model, [page])

    costs = [ours(call, "cost.amount") for call in telemetry.calls()]
    assert len(costs) == len(model.requests) > 2
    assert sum(costs[:-1]) < 0.02 <= sum(costs)
    assert outcomes(telemetry) == [("researcher", "stopped")]


def test_a_guard_stays_tripped_when_a_graph_retries_and_falls_back(telemetry, model):
    telemetry.start(max_rounds=1)
    chat = agents.chat_openai(model)
    stubborn = chat.with_fallbacks([agents.chat_openai(model)])
    tries = []

    def think(state):
        tries.append(state)
        with suppress(Exception):
            chat.invoke("First.")
        return {"messages": stubborn.invoke(f"Try {len(tries)}.")}

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    loop = StateGraph(MessagesState).add_node(think, retry_policy=retry).add_edge(START, "think")
    with pytest.raises(otel_agent.BudgetExceeded):
        loop.compile(name="loop").invoke({"messages": []})
    assert (len(tries), len(model.requests)) == (3, 1)
    assert outcomes(telemetry) == [("loop", "stopped")]


def graph_with_expert(model, tools):
    def delegate(input: str) -> str:
        """Delegate."""
        return agents.graph(model, tools, "expert").invoke({"messages": input})["messages"][-1].text

    return agents.graph_invoke(model, [delegate])


def agents_with_expert(model, tools):
    expert = agents.openai_agent(model, tools, "expert").as_tool("delegate", "Go.", max_turns=50)
    return asyncio.run(Runner.run(agents.openai_agent(model, [expert]), agents.TASK)).final_output


@pytest.mark.parametrize("agent", [graph_with_expert, agents_with_expert])
def test_a_budget_that_a_sub_agent_uses_up_stops_the_parent_that_caught_it(telemetry, model, agent):
    telemetry.start(PRICES, max_run_cost=0.02)
    snowball(model)
    model.will(DELEGATE)
    with pytest.raises(otel_agent.BudgetExceeded):
        agent(model, [page])

    assert outcomes(telemetry) == [("researcher", "stopped"), ("expert", "stopped")]
    parent, _ = telemetry.runs()
    costs = [ours(call, "cost.amount") for call in telemetry.calls()]
    assert ours(parent, "run.rounds") == 1
    assert sum(costs[:-1]) < 0.02 <= ours(parent, "run.total_cost") == pytest.approx(sum(costs))


@pytest.mark.parametrize("agent", [graph_with_expert, agents_with_expert])
def test_a_breaker_in_a_sub_agent_is_one_failed_tool_of_its_parent(telemetry, model, agent):
    telemetry.start(max_tool_failures=3)
    model.then = lambda body: DELEGATE if "delegate" in str(body["tools"]) else BROKEN
    with pytest.raises(otel_agent.CircuitOpen):
        agent(model, [broken])
    assert outcomes(telemetry) == [("researcher", "stopped"), *[("expert", "stopped")] * 3]
    assert [ours(run, "run.rounds") for run in telemetry.runs()] == [3] * 4


@pytest.mark.parametrize("agent", [agents.graph_invoke, agents.agents_run])
def test_scattered_failures_are_left_alone(telemetry, model, agent):
    telemetry.start(max_tool_failures=3)
    model.will(*(BROKEN if n % 3 else [("search", {"query": str(n)})] for n in range(9)))
    assert agent(model, [search, broken]) == "Done."
    assert outcomes(telemetry) == [("researcher", "degraded")]


def test_under_the_launcher_with_no_telemetry_in_the_program(model, programs, receiver):
    model.then = lambda body: BROKEN
    result = programs.run(
        '''
        from agents import Agent, Runner, function_tool
        from langchain_openai import ChatOpenAI
        from langgraph.prebuilt import ToolNode, create_react_agent

        def broken(query: str) -> str:
            """Always fails."""
            raise LookupError("no shelf")

        agent = Agent("agents", model="gpt-4o-mini", tools=[function_tool(broken)])
        node = ToolNode([broken], handle_tool_errors=True)
        graph = create_react_agent(ChatOpenAI(model="gpt-4o-mini"), node)
        task = {"messages": "Go."}
        for start in (lambda: Runner.run_sync(agent, "Go."), lambda: graph.invoke(task)):
            try:
                start()
            except Exception as error:
                print(type(error).__name__)
        ''',
        {**receiver.settings, "OTEL_AGENT_MAX_TOOL_FAILURES": "3"},
        prelude="",
    )
    assert result.out.split() == ["CircuitOpen"] * 2, result.err
    assert "cannot hook" not in result.err
    assert len(model.requests) == 6
    assert receiver.outcomes() == ["stopped"] * 2
    assert [s.attributes["otel_agent.tool.inferred"] for s in receiver.named("execute")] == [
        False
    ] * 6
