"""Write a reply in a wire format, for a replay that has its words but not its bytes."""

import json
from collections.abc import Iterator
from typing import Any

from otel_agent.records.text import estimate_tokens, from_json
from otel_agent.records.wire import Reply, Request

Event = dict[str, Any]
_ID = "replayed"


def written(wire_format: str, request: Request, reply: Reply) -> str | None:
    """The body of a plain or streamed reply. None for a format that has no text, as embeddings."""
    if wire_format not in _WRITERS:
        return None
    usage = reply.usage
    tokens = (usage and usage.input_tokens) or 0, estimate_tokens(reply.text)
    body_of, events_of = _WRITERS[wire_format]
    body = body_of(request.model or "", reply, *tokens)
    if not request.stream:
        return json.dumps(body)
    events = "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events_of(body)
    )
    return events + "data: [DONE]\n\n" * ("choices" in body)


def _was_cut(reply: Reply) -> bool:
    return "output_limit" in reply.flags


def _chat(model: str, reply: Reply, sent: int, wrote: int) -> Event:
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments, _ in reply.tool_calls
    ]
    message: Event = {"role": "assistant", "content": reply.text}
    if calls:
        message |= {"content": reply.text or None, "tool_calls": calls}
    reason = "length" if _was_cut(reply) else "tool_calls" if calls else "stop"
    return {
        "id": reply.id or _ID,
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": sent, "completion_tokens": wrote, "total_tokens": sent + wrote},
    }


def _chat_events(body: Event) -> Iterator[Event]:
    (choice,) = body["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": n, **call} for n, call in enumerate(delta["tool_calls"])]
    head = {**body, "object": "chat.completion.chunk"}
    yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}], "usage": None}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


def _response(model: str, reply: Reply, sent: int, wrote: int) -> Event:
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{_ID}", "role": "assistant", "content": [part]}
    calls = [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        for call_id, name, arguments, _ in reply.tool_calls
    ]
    output: list[Any] = [*([message] if reply.text or not calls else []), *calls]
    return {
        "id": reply.id or f"resp_{_ID}",
        "object": "response",
        "created_at": 0,
        "model": model,
        "status": "incomplete" if _was_cut(reply) else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if _was_cut(reply) else None,
        "output": [{**item, "status": "completed"} for item in output],
        "usage": {
            "input_tokens": sent,
            "output_tokens": wrote,
            "total_tokens": sent + wrote,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _response_events(body: Event) -> Iterator[Event]:
    begun: Event = {**body, "status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Event]] = [("created", {"response": begun})]
    for index, item in enumerate(body["output"]):
        at: Event = {"output_index": index, "item_id": item.get("id")}
        if item["type"] == "message":
            (part,) = item["content"]
            inner = {**at, "content_index": 0, "logprobs": []}
            events += [
                ("output_item.added", {**at, "item": {**item, "content": []}}),
                ("content_part.added", {**inner, "part": {**part, "text": ""}}),
                ("output_text.delta", {**inner, "delta": part["text"]}),
                ("output_text.done", {**inner, "text": part["text"]}),
                ("content_part.done", {**inner, "part": part}),
            ]
        else:
            events += [
                ("output_item.added", {**at, "item": {**item, "arguments": ""}}),
                ("function_call_arguments.delta", {**at, "delta": item["arguments"]}),
                ("function_call_arguments.done", {**at, "arguments": item["arguments"]}),
            ]
        events.append(("output_item.done", {**at, "item": item}))
    events.append((body["status"], {"response": body}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _message(model: str, reply: Reply, sent: int, wrote: int) -> Event:
    calls = [
        {"type": "tool_use", "id": call_id, "name": name, "input": _object(arguments)}
        for call_id, name, arguments, _ in reply.tool_calls
    ]
    said = [{"type": "text", "text": reply.text}] if reply.text or not calls else []
    return {
        "id": reply.id or f"msg_{_ID}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [*said, *calls],
        "stop_reason": "max_tokens" if _was_cut(reply) else "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": sent, "output_tokens": wrote},
    }


def _object(arguments: str) -> object:
    return value if isinstance(value := from_json(arguments), dict) else {}


def _message_events(body: Event) -> Iterator[Event]:
    yield {"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ended = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ended, "usage": body["usage"]}
    yield {"type": "message_stop"}


_WRITERS = {
    "openai.chat": (_chat, _chat_events),
    "openai.responses": (_response, _response_events),
    "anthropic.messages": (_message, _message_events),
}
