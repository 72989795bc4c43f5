import asyncio

import agents
import pytest
from agents import Runner, function_tool

import otel_agent
from tests.integrations.frameworks.agents import TASK, openai_agent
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


async def plain(agent, task=TASK, **options):
    return await Runner.run(agent, task, **options)


async def streamed(agent, task=TASK, **options):
    result = Runner.run_streamed(agent, task, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.fixture(params=[plain, streamed])
def run(request):
    return lambda *args, **options: asyncio.run(request.param(*args, **options))


def test_a_handoff_stays_in_the_run(telemetry, model, run):
    model.will([("transfer_to_expert", {})], SEARCH)
    expert = openai_agent(model, [search], "expert")
    run(openai_agent(model, [], "triage", handoffs=[expert]))

    assert outcomes(telemetry) == [("triage", "ok")]
    assert ours(telemetry.run(), "run.findings") == ()
    assert [(tool.name, ours(tool, "tool.inferred")) for tool in telemetry.tools()] == [
        ("execute_tool transfer_to_expert", False),
        ("execute_tool search", False),
    ]


def test_an_agent_as_a_tool_is_a_child_run(telemetry, model, run):
    model.will(DELEGATE, SEARCH)
    expert = openai_agent(model, [search], "expert").as_tool("delegate", "Delegate.")
    run(openai_agent(model, [expert]))
    assert_child_rolls_up(telemetry, "expert")


def test_an_error_that_the_program_words_kindly_is_still_a_failure(telemetry, model, run):
    model.will(BROKEN)
    run(openai_agent(model, [function_tool(broken, failure_error_function=lambda *_: "Sorry!")]))
    (tool,) = telemetry.tools()
    assert tool.attributes["error.type"] == "LookupError"
    assert ours(tool, "tool.result_chars") == len("Sorry!")


def test_an_error_that_escapes_fails_the_run_as_a_tools(telemetry, model, run):
    model.will(BROKEN)
    with pytest.raises(agents.UserError):
        run(openai_agent(model, [function_tool(broken, failure_error_function=None)]))
    assert outcomes(telemetry) == [("researcher", "failed")]
    assert ours(telemetry.run(), "error.code") == "tool_failed"


@pytest.mark.parametrize("words", [None, lambda *_: "Try later."])
def test_a_timeout_is_a_failure(telemetry, model, run, words):
    @function_tool(timeout=0.01, timeout_error_function=words)
    @otel_agent.tool
    async def search(query: str) -> str:
        await asyncio.Event().wait()

    model.will(SEARCH)
    run(openai_agent(model, [search]))
    assert [t.attributes["error.type"] for t in telemetry.tools()] == ["agents.ToolTimeoutError"]


def test_waiting_for_approval_is_no_failure_and_the_tool_counts_once(telemetry, model, run):
    model.will(SEARCH)
    agent = openai_agent(model, [function_tool(search, needs_approval=True)])

    async def main():
        waiting = await plain(agent)
        state = waiting.to_state()
        state.approve(waiting.interruptions[0])
        return await streamed(agent, state)

    assert asyncio.run(main()).final_output == "Done."
    assert outcomes(telemetry) == [("researcher", "unfinished"), ("researcher", "ok")]
    assert [ours(tool, "error.code") for tool in telemetry.tools()] == [None]


def test_a_sub_agent_that_waits_for_approval_pauses_its_tool(telemetry, model, run):
    model.will(DELEGATE, SEARCH)
    expert = openai_agent(model, [function_tool(search, needs_approval=True)], "expert")
    assert run(openai_agent(model, [expert.as_tool("delegate", "Delegate.")])).interruptions
    assert outcomes(telemetry) == [("researcher", "unfinished"), ("expert", "unfinished")]
    assert [ours(tool, "tool.paused") for tool in telemetry.tools()] == [True]


def test_too_many_turns_fail_the_run(telemetry, model, run):
    model.then = lambda body: SEARCH
    with pytest.raises(agents.MaxTurnsExceeded):
        run(openai_agent(model, [search]), max_turns=2)
    assert outcomes(telemetry) == [("researcher", "failed")]


def test_a_cancelled_stream_is_unfinished(telemetry, model):
    async def main():
        started = asyncio.Event()

        async def search(query: str) -> str:
            started.set()
            await asyncio.Event().wait()

        result = Runner.run_streamed(openai_agent(model, [search]), TASK)
        await started.wait()
        result.cancel()
        async for _ in result.stream_events():
            pass

    model.will(SEARCH)
    asyncio.run(main())
    assert outcomes(telemetry) == [("researcher", "unfinished")]
    assert [ours(tool, "error.code") for tool in telemetry.tools()] == ["cancelled"]


def test_a_marked_function_under_another_name_with_a_context_is_one_tool(telemetry, model, run):
    @function_tool(name_override="search")
    @otel_agent.tool(writes=True)
    def look_up(context: agents.RunContextWrapper[str], query: str) -> str:
        return context.context

    model.will(SEARCH)
    run(openai_agent(model, [look_up]), context="shelf")
    (tool,) = telemetry.tools()
    assert (tool.name, ours(tool, "tool.result_chars")) == ("execute_tool search", 5)
    assert ours(telemetry.run(), "run.findings") == ()


def test_an_image_is_not_an_oversized_result(telemetry, model, run):
    def search(query: str):
        return agents.ToolOutputImage(image_url="data:image/png;base64," + "A" * 200_000)

    model.will(SEARCH)
    run(openai_agent(model, [search]))
    assert ours(telemetry.run(), "run.findings") == ()


def test_the_group_is_the_conversation_and_the_users_name_wins(telemetry, model, run):
    telemetry.start(name="helpdesk")
    run(openai_agent(model, []), run_config=agents.RunConfig(group_id="chat-7"))
    assert outcomes(telemetry) == [("helpdesk", "ok")]
    assert telemetry.run().attributes["gen_ai.conversation.id"] == "chat-7"


def test_runs_side_by_side_never_mix_even_where_ids_repeat(telemetry, model):
    model.new_id = lambda: "call_0"
    model.then = lambda body: "Done." if len(body["input"]) > 1 else SEARCH

    def agent(size):
        async def search(query: str) -> str:
            await asyncio.sleep(size % 3 / 100)
            return "x" * size

        return openai_agent(model, [search], str(size))

    async def main():
        await asyncio.gather(*(plain(agent(size)) for size in range(1, 13)))

    asyncio.run(main())
    names = {run.context.span_id: run.name for run in telemetry.runs()}
    assert sorted(
        (ours(t, "tool.result_chars"), names[t.parent.span_id]) for t in telemetry.tools()
    ) == [(size, f"invoke_agent {size}") for size in range(1, 13)]
