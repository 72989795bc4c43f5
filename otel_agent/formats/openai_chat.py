"""Chat Completions, and the older text completions that share its envelope."""

from collections.abc import Mapping, Sequence
from typing import Any

from otel_agent.formats.fields import (
    count,
    items,
    json_text,
    media_mark,
    name,
    number,
    reply_error,
    table,
    text,
)
from otel_agent.formats.openai_chat_stream import ChatAccumulator
from otel_agent.formats.openai_usage import price_context, read_usage, stated_cost
from otel_agent.records.names import Flag
from otel_agent.records.wire import (
    Json,
    Message,
    Reply,
    ReplyError,
    Request,
    ToolCall,
    ToolResult,
)

_ROLES = {"developer": "system", "system": "system", "assistant": "assistant"}
_FLAGS: dict[str, Flag] = {
    "length": "output_limit",
    "max_tokens": "output_limit",
    "model_length": "output_limit",
    "content_filter": "content_filter",
    "sensitive": "content_filter",
}
_BROKE_OFF = ("error", "network_error", "insufficient_system_resource")


def read_content(content: Any) -> tuple[str, tuple[str, ...]]:
    """The text of a message's content, and a mark for each part that is not text."""
    if type(content) is str:
        return content, ()
    texts, media = [text(content)], []
    for raw in items(content):
        part = table(raw)
        piece = raw if isinstance(raw, str) else part.get("text", part.get("refusal"))
        if isinstance(piece, str):
            texts.append(piece)
        elif part.get("type") != "thinking":
            media.append(media_mark(part))
    return "".join(texts), tuple(media)


def _tool_calls(message: Json) -> tuple[ToolCall, ...]:
    calls = []
    for raw in items(message.get("tool_calls")):
        call = table(raw)
        custom = table(call.get("custom"))
        function = custom or table(call.get("function"))
        arguments = json_text(function.get("input" if custom else "arguments"))
        tool = name(function.get("name")) or ""
        calls.append(ToolCall(text(call.get("id")), tool, arguments, bool(custom)))
    if legacy := table(message.get("function_call")):
        calls.append(
            ToolCall("", name(legacy.get("name")) or "", json_text(legacy.get("arguments")))
        )
    return tuple(calls)


def forces_tool(choice: Any) -> bool:
    return choice in ("required", "any") or table(choice).get("type") in ("function", "custom")


def end_user(body: Json) -> str | None:
    return name(body.get("safety_identifier") or body.get("user"))


class ChatReader:
    name = "openai.chat"

    def read_request(self, body: Json) -> Request:
        output = table(body.get("response_format"))
        return Request(
            "chat",
            name(body.get("model")),
            items(body.get("messages")),
            items(body.get("tools")) or items(body.get("functions")),
            count(body.get("max_completion_tokens")) or count(body.get("max_tokens")),
            body.get("stream") is True,
            wants_json=output.get("type") in ("json_object", "json_schema"),
            output_schema=table(table(output.get("json_schema")).get("schema")) or None,
            forces_tool=forces_tool(body.get("tool_choice"))
            or bool(table(body.get("function_call"))),
            temperature=number(body.get("temperature")),
            user=end_user(body),
        )

    def read_message(self, raw: Any) -> Message:
        message = table(raw)
        role = text(message.get("role"))
        content, media = read_content(message.get("content"))
        if role in ("tool", "function"):
            call_id, tool = text(message.get("tool_call_id")), text(message.get("name"))
            result = ToolResult(call_id, content, tool, has_media=bool(media))
            return Message("tool", "", (), (result,), media)
        calls = _tool_calls(message) if role == "assistant" else ()
        return Message(_ROLES.get(role, "user"), content, calls, (), media)

    def read_tools(self, tools: Sequence[Any]) -> Mapping[str, Json | None]:
        schemas = {}
        for tool in map(table, tools):
            function = table(tool.get("function") or tool.get("custom")) or tool
            if tool_name := name(function.get("name")):
                schemas[tool_name] = table(function.get("parameters")) or None
        return schemas

    def read_reply(self, body: Json) -> Reply:
        reply = Reply(name(body.get("id")), name(body.get("model")))
        choices = [table(choice) for choice in items(body.get("choices"))]
        usage = table(body.get("usage") or table(body.get("x_groq")).get("usage"))
        reply.error = reply_error(body.get("error"))
        other, reasons = [], []
        for index, choice in enumerate(choices):
            message = table(choice.get("message"))
            content = read_content(message.get("content", choice.get("text")))[0]
            if index == 0:
                reply.text = content or text(message.get("refusal"))
                reply.tool_calls = _tool_calls(message)
            else:
                other.append(content)
            other.append(text(message.get("reasoning_content") or message.get("reasoning")))
            usage = usage or table(choice.get("usage"))
            reply.error = reply.error or reply_error(choice.get("error"))
            if reason := name(choice.get("finish_reason")):
                reasons.append(reason)
        reply.other_output = "".join(other)
        reply.finish_reasons = tuple(reasons)
        reply.flags = tuple({_FLAGS[reason]: None for reason in reasons if reason in _FLAGS})
        reply.usage, reply.stated_cost_usd = read_usage(usage), stated_cost(usage)
        reply.price_context = price_context(body)
        reply.error = reply.error or _error_in_shape(body, bool(choices), reasons)
        return reply

    def accumulator(self) -> ChatAccumulator:
        return ChatAccumulator()


def _error_in_shape(body: Json, has_choices: bool, reasons: list[str]) -> ReplyError | None:
    if not has_choices and body.get("object") != ChatAccumulator.OBJECT:
        # Some gateways answer 200 with their own error envelope.
        told = reply_error(body.get("base_resp") or body.get("msg") or body.get("message"))
        return told or ReplyError("provider_error", "no_choices")
    if reasons and all(reason in _BROKE_OFF for reason in reasons):
        return ReplyError("provider_error", "provider_error")
    if reasons and all(_FLAGS.get(reason) == "content_filter" for reason in reasons):
        return ReplyError("content_filtered", "content_filtered")
    return None


def prompts(value: Any) -> list[Message]:
    """A prompt or an input to embed: one text or several. Token ids stand for four characters."""
    given = items(value)
    if isinstance(value, str) or (given and isinstance(given[0], int)):
        given = [value]
    return [
        Message("user", item)
        if isinstance(item, str)
        else Message("user", "    " * len(items(item)), media=(media_mark({"ids": item}),))
        for item in given
    ]


class CompletionReader(ChatReader):
    name = "openai.completions"

    def read_request(self, body: Json) -> Request:
        request = super().read_request(body)
        request.operation, request.messages = "text_completion", prompts(body.get("prompt"))
        return request


class EmbeddingReader(ChatReader):
    name = "openai.embeddings"

    def read_request(self, body: Json) -> Request:
        return Request(
            "embeddings", name(body.get("model")), prompts(body.get("input")), user=end_user(body)
        )

    def read_reply(self, body: Json) -> Reply:
        usage = table(body.get("usage"))
        sent = usage.get("prompt_tokens") or usage.get("total_tokens")
        return Reply(
            model=name(body.get("model")),
            usage=read_usage({"prompt_tokens": sent}),
            stated_cost_usd=stated_cost(usage),
            error=reply_error(body.get("error")),
        )
