"""Builders for what Anthropic's API sends."""

import json
from itertools import count

from tests.support import provider

MODEL = "claude-haiku-4-5"
_ids = count(1)


def usage(sent=10, written=5, **more):
    return {"input_tokens": sent, "output_tokens": written, **more}


def tool_use(name, arguments):
    return {
        "type": "tool_use",
        "id": f"toolu_{next(_ids):06d}xYz",
        "name": name,
        "input": arguments,
    }


def message(*blocks, stop="end_turn", **more):
    """With usage 10/5 unless `usage=` says otherwise."""
    content = list(blocks) or [{"type": "text", "text": "Done."}]
    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL}
    ending = {"stop_reason": stop, "stop_sequence": None}
    return {**reply, "content": content, **ending, "usage": usage(), **more}


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


_DELTAS = {
    "text": ("text", "text_delta", "text"),
    "thinking": ("thinking", "thinking_delta", "thinking"),
    "compaction": ("content", "compaction_delta", "content"),
    "tool_use": ("input", "input_json_delta", "partial_json"),
    "server_tool_use": ("input", "input_json_delta", "partial_json"),
}


def events(whole, split=halves):
    """The stream that adds up to the message `whole`."""
    so_far = {key: value for key, value in whole["usage"].items() if key != "iterations"}
    begun = {**whole, "content": [], "stop_reason": None, "usage": {**so_far, "output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    for index, block in enumerate(whole["content"]):
        field, kind, key = _DELTAS.get(block["type"], (None, None, None))
        empty = {**block, field: {} if field == "input" else ""} if field else block
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        if field:
            for piece in split(json.dumps(block[field]) if field == "input" else block[field]):
                delta = {"type": kind, key: piece}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def sse(*given, **options):
    return provider.sse(*given, done=False, named=True, **options)


def stream(whole=None):
    return sse(*events(whole or message()))


def error(status, text="failed"):
    kinds = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}
    body = {"type": "error", "error": {"type": kinds.get(status, "api_error"), "message": text}}
    return provider.Send(body, status, {"retry-after-ms": "1"})
