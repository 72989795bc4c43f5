"""Begin a model call, for any client."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from opentelemetry import context, trace

from otel_agent.capture import state
from otel_agent.capture.calls import ModelCall
from otel_agent.capture.scope import current_scope
from otel_agent.formats.edits import EDITORS, Editor
from otel_agent.integrations import registries
from otel_agent.policies.clipping import clip
from otel_agent.records.wire import Endpoint, Json, Message, Reader
from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings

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
    scope = current_scope()
    settings = scope.run.settings if scope.run else session.settings
    if settings.tools:
        registries.patch(settings.tools)
    editor = EDITORS.get(reader.name)
    # First, because the history that we follow is the one that the model gets.
    clips = editor is not None and (settings.max_tool_result_tokens or settings.book.tools)
    sent = _clipped(reader, editor, body, settings) if editor and clips else body
    call = ModelCall(session, reader, sent, endpoint, editor)
    # Pydantic AI's own span, which the user has to ask for, carries the usage already.
    above: Any = trace.get_current_span()
    if getattr(getattr(above, "instrumentation_scope", None), "name", None) == "pydantic-ai":
        call.usage_on_sdk_span = above.attributes.get("gen_ai.operation.name") == "chat"
    if sent is not body:
        call.edit(sent, "clip_tool_results")
    if settings.stream_usage and call.request.stream and reader.name == "openai.chat":
        options = sent.get("stream_options") or {}
        if "include_usage" not in options:
            call.edit(
                {**sent, "stream_options": {**options, "include_usage": True}}, "stream_usage"
            )
    call.begin(scope, settings, after)
    if settings.replay is not None:
        from otel_agent.policies.replay.policy import answer_from_recording

        answer_from_recording(call)
    return call


def _clipped(reader: Reader, editor: Editor, body: Json, settings: Settings) -> Json:
    names: dict[str, str] = {}
    if any(tool.max_result_tokens for tool in settings.book.tools.values()):
        for raw in reader.read_request(body).messages:
            message = raw if type(raw) is Message else reader.read_message(raw)
            names.update((call.id, call.name) for call in message.tool_calls)
    elif settings.max_tool_result_tokens is None:
        return body

    def shorten(call: str, text: str) -> str:
        own = settings.book.tool(names.get(call, call)).max_result_tokens
        limit = own or settings.max_tool_result_tokens
        return clip(text, limit) if limit else text

    return editor.with_short_results(body, shorten)
