"""Work that we put off must look the same to the program's span processors, and never hang them."""

import sys
import threading
from contextvars import ContextVar

import pytest
from opentelemetry.sdk.trace import SpanProcessor

import otel_agent
from otel_agent.capture import state
from tests.field_cases.helpers import in_thread, mock, one_tool_then_an_answer
from tests.support.agents import ask, tool_loop


def one_loop():
    tool_loop(mock(one_tool_then_an_answer()), {"look": lambda: "found"})


def test_a_processor_that_flushes_is_not_entered_again(telemetry):
    inside, entered_again = threading.local(), []

    class Flushes(SpanProcessor):
        def on_end(self, span):
            if getattr(inside, "now", False):
                entered_again.append(span.name)
                return
            inside.now = True
            telemetry.tracer_provider.force_flush()
            inside.now = False

    telemetry.tracer_provider.add_span_processor(Flushes())
    one_loop()

    assert len(telemetry.spans()) == 4
    assert entered_again == []


def test_a_flush_keeps_to_its_timeout_while_our_thread_is_stuck(telemetry):
    one_loop()
    with state.session.backlog.turn:
        in_thread(telemetry.tracer_provider.force_flush, 10)
        assert not in_thread(otel_agent.flush, 0.05)


def test_an_inferred_tools_span_starts_in_its_callers_context(telemetry):
    tenant = ContextVar("tenant", default="nobody")

    class Labels(SpanProcessor):
        def on_start(self, span, parent_context=None):
            span.set_attribute("tenant", tenant.get())

    telemetry.tracer_provider.add_span_processor(Labels())
    tenant.set("ann")
    one_loop()
    tenant.set("bob")

    assert [span.attributes["tenant"] for span in telemetry.spans()] == ["ann"] * 4


def test_a_callback_that_exits_does_not_lose_the_call(telemetry):
    guards = {"max_run_tokens": 1, "on_near_budget": lambda *_: sys.exit(3)}
    with pytest.raises(SystemExit), otel_agent.run("job", **guards):
        ask(mock())

    assert len(telemetry.calls()) == telemetry.total("calls") == 1
