"""Unmodified programs under `opentelemetry-instrument`, read back from OTLP."""

from contextlib import closing

import pytest

from tests.support.programs import Receiver
from tests.support.provider import chat, error, tool_call

TOOL_LOOP = """
    messages = [{"role": "user", "content": "Go"}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        message = reply.choices[0].message
        if not message.tool_calls:
            break
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "found"}
        messages += [message, result]
    print(message.content)
"""


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_an_unmodified_agent_exports_one_trace_and_its_metrics(programs, provider, protocol):
    provider.will(
        error(429), *(chat(calls=[tool_call("look", {"n": n})]) for n in range(19)), chat()
    )
    with closing(Receiver(protocol)) as receiver:
        done = programs.run(TOOL_LOOP, {**receiver.settings, "OTEL_SERVICE_NAME": "helpdesk"})

    assert (done.status, done.out, done.err) == (0, "Done.\n", "")
    (run,) = receiver.named("invoke_agent helpdesk")
    steps = receiver.named("chat") + receiver.named("execute_tool")
    assert len(steps) == 39
    assert {(step.trace_id, step.parent_id) for step in steps} == {(run.trace_id, run.span_id)}
    assert run.attributes["otel_agent.run.retry_count"] == 1
    assert receiver.total("otel_agent.runs", agent="helpdesk", outcome="ok") == 1
    assert receiver.total("otel_agent.tokens", type="input") == 200
    assert receiver.total("otel_agent.retries", level="sdk") == 1
    assert receiver.total("otel_agent.cost") == pytest.approx(run.attributes["otel_agent.run.cost"])
    assert receiver.total("gen_ai.client.operation.duration") == 20


def test_a_crash_fails_only_the_latest_run(programs, provider, receiver):
    provider.will(chat(), chat())
    done = programs.run("ask('one'); ask('two'); {}['secret']", receiver.settings)

    assert (done.status, done.err.splitlines()[-1]) == (1, "KeyError: 'secret'")
    assert receiver.outcomes() == ["failed", "ok"]
    assert receiver.total("otel_agent.run.errors", code="app_error") == 1


@pytest.mark.parametrize(("ending", "outcome"), [("", "ok"), ("1 / 0", "failed")])
def test_a_whole_process_can_be_one_run(programs, provider, receiver, ending, outcome):
    provider.will(chat(), chat())
    settings = {**receiver.settings, "OTEL_AGENT_RUN_PER": "Process"}
    programs.run(f"ask('one'); ask('two'); {ending}", settings)

    assert receiver.outcomes() == [outcome]
    assert receiver.named("invoke_agent")[0].attributes["otel_agent.run.rounds"] == 2


def test_a_bad_setting_is_named_once_and_the_program_runs_on(programs, provider, receiver):
    provider.will(chat())
    done = programs.run("ask()", {**receiver.settings, "OTEL_AGENT_MAX_RUN_COST": "$5"})

    (line,) = done.err.splitlines()
    assert "OTEL_AGENT_MAX_RUN_COST = '$5': write a number" in line
    assert line.endswith("This guard is OFF.")
    assert (done.status, receiver.outcomes()) == (0, ["ok"])


def test_a_program_without_a_model_sdk_loads_nothing_heavy(programs, receiver):
    source = "import sys, threading; print(*sys.modules, *(t.name for t in threading.enumerate()))"
    loaded = set(programs.run(source, receiver.settings, prelude="").out.split())

    assert "otel_agent.instrumentor" in loaded
    heavy = {"openai", "anthropic", "genai_prices", "pydantic", "click", "rich", "sqlite3"}
    assert not loaded & {*heavy, "otel_agent.capture.session"}


def test_instrument_from_code_uses_the_programs_provider(programs, provider):
    provider.will(chat(), chat())
    done = programs.run(
        """
        import random, otel_agent
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
        mine = TracerProvider()
        names = ConsoleSpanExporter(formatter=lambda span: span.name.split()[0] + "\\n")
        mine.add_span_processor(SimpleSpanProcessor(names))
        trace.set_tracer_provider(mine)
        otel_agent.instrument()
        otel_agent.instrument()
        ask()
        assert trace.get_tracer_provider() is mine
        mine.shutdown()
        otel_agent.uninstrument()
        ask()
        """,
        launcher=None,
    )
    assert (done.status, done.out, done.err) == (0, "chat\ninvoke_agent\n", "")
