"""Policies that edit a request because the user turned a setting on."""

from otel_agent.capture.calls import ModelCall
from otel_agent.formats.edits import EDITORS
from otel_agent.formats.transcript import Messages
from otel_agent.policies.clipping import clip


def clip_tool_results(call: ModelCall) -> None:
    settings = call.settings
    if not (settings.max_tool_result_tokens or settings.book.tools):
        return
    by_tool = any(tool.max_result_tokens for tool in settings.book.tools.values())
    editor = EDITORS.get(call.reader.name)
    if editor is None or not (by_tool or settings.max_tool_result_tokens):
        return
    names: dict[str, str] = {}
    if by_tool:
        messages = Messages(call.reader, call.request)
        for index in range(len(messages)):
            names.update((each.id, each.name) for each in messages[index].tool_calls)

    def shorten(call_id: str, text: str) -> str:
        own = settings.book.tool(names.get(call_id, call_id)).max_result_tokens
        limit = own or settings.max_tool_result_tokens
        return clip(text, limit) if limit else text

    if (clipped := editor.with_short_results(call.body, shorten)) is not call.body:
        call.edit(clipped, "clip_tool_results")


def ask_for_stream_usage(call: ModelCall) -> None:
    if call.request.stream and call.settings.stream_usage and call.reader.name == "openai.chat":
        options = call.body.get("stream_options") or {}
        if "include_usage" not in options:
            options = {**options, "include_usage": True}
            call.edit({**call.body, "stream_options": options}, "stream_usage")
