"""Begin a model call, for any client: find its run, and put it through the policies."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from opentelemetry import context, trace

from otel_agent.capture import state
from otel_agent.capture.calls import ModelCall
from otel_agent.integrations import registries
from otel_agent.policies.guards import enforce_limits
from otel_agent.policies.request_edits import ask_for_stream_usage, clip_tool_results
from otel_agent.records.wire import Endpoint, Json, Reader
from otel_agent.safety.shield import shielded

# A policy lets a call go on, perhaps after `call.edit`. Or it sets `call.answer`, or it raises.
Policy = Callable[[ModelCall], None]


def _replay(call: ModelCall) -> None:
    if call.session.settings.replay is not None:
        from otel_agent.policies.replay.policy import answer_from_recording  # it loads the store

        answer_from_recording(call)


# These come first, because the history that we follow is the one that the model gets.
BEFORE_LINKING: list[Policy] = [clip_tool_results, ask_for_stream_usage]
# These need the call's run.
BEFORE_SENDING: list[Policy] = [enforce_limits, _replay]

Begin = Callable[[Reader, Json, Endpoint], ModelCall | None]
# Set by a client that sends through other clients and tries again by itself, as LiteLLM does.
current_driver: ContextVar[Begin | None] = ContextVar("otel_agent_driver", default=None)


def begin_call(reader: Reader, body: Json, endpoint: Endpoint) -> ModelCall | None:
    """None where we are off. Raises only what a guard raises.

    Send `call.body`: it is `body` itself unless a setting that the user turned on changed it.
    """
    return (current_driver.get() or begin_own_call)(reader, body, endpoint)


@shielded
def begin_own_call(
    reader: Reader, body: Json, endpoint: Endpoint, after: ModelCall | None = None
) -> ModelCall | None:
    """`after` is the failed call from which the client is falling back."""
    session = state.active()
    if session is None or context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY):
        return None
    if session.settings.tools:
        registries.patch(session.settings.tools)
    call = ModelCall(session, reader, body, endpoint)
    try:
        for policy in BEFORE_LINKING:
            policy(call)
        call.link(after)
        for policy in BEFORE_SENDING:
            policy(call)
        call.start()
    except BaseException:
        call.release()
        raise
    if "pydantic_ai" in sys.modules and _pydantic_ai_reports_usage():
        call.leave_usage_to_sdk_span()
    return call


def _pydantic_ai_reports_usage() -> bool:
    """It has a span of its own around the call, if the user asked for one."""
    above: Any = trace.get_current_span()
    is_its = getattr(getattr(above, "instrumentation_scope", None), "name", None) == "pydantic-ai"
    return is_its and above.attributes.get("gen_ai.operation.name") == "chat"
