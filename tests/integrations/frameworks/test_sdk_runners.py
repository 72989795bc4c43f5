import gc

import pytest

from tests.integrations.frameworks import agents
from tests.integrations.frameworks.tools import (
    BROKEN,
    DELEGATE,
    SEARCH,
    assert_child_rolls_up,
    broken,
    search,
)
from tests.support.telemetry import ours


@pytest.mark.parametrize("agent", [agents.anthropic_runner, agents.google_functions])
def test_the_error_is_the_tools_own(telemetry, model, agent):
    model.will(BROKEN)
    agent(model, [broken])
    assert [tool.attributes["error.type"] for tool in telemetry.tools()] == ["LookupError"]


@pytest.mark.parametrize(
    "agent", [agents.anthropic_runner, agents.openai_runner, agents.google_functions]
)
def test_another_framework_inside_a_tool_is_a_child_run(telemetry, model, agent):
    def delegate(input: str) -> str:
        """Delegate."""
        return agents.graph_invoke(model, [search])

    model.will(DELEGATE, SEARCH)
    agent(model, [delegate])
    assert_child_rolls_up(telemetry, "researcher")


def test_anthropics_own_spans_stay_where_the_user_asked_for_them(telemetry, model):
    model.will(SEARCH)
    asked = {"open_telemetry": {"tracer_provider": telemetry.tracer_provider}}
    agents.anthropic_runner(model, [search], client_options=asked)
    names = {span.name for span in telemetry.spans()}
    assert {"anthropic.messages.tool_runner", "anthropic.custom_tool_use search"} <= names
    assert sum(s.attributes.get("gen_ai.usage.input_tokens", 0) for s in telemetry.spans()) == 20


def test_a_runner_that_is_dropped_ends_when_it_last_ran(telemetry, model):
    model.will(SEARCH)
    runner = agents.claude_runner(model, [search])
    next(runner)
    with telemetry.tracer_provider.get_tracer("test").start_span("later") as later:
        del runner
        gc.collect()
    assert ours(telemetry.run(), "run.outcome") == "unfinished"
    assert telemetry.run().end_time <= later.start_time
