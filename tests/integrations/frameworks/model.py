"""A scripted model that answers in the format of each request."""

import json
from collections import deque
from itertools import count

from tests.integrations.clients import anthropic_wire
from tests.support import google
from tests.support import provider as wire


class Model:
    """A round is a list of (tool, arguments), or the text of an answer. Each costs 10/5 tokens."""

    def __init__(self, provider):
        self.provider = provider
        self.url, self.origin, self.requests = provider.url, provider.origin, provider.requests
        self.rounds = deque()
        self.then = lambda body: "Done."
        self.input_tokens = lambda received: 10
        self._ids = count(1)
        self.new_id = lambda: f"call_{next(self._ids):06d}xYz"
        provider.respond = self._respond

    def will(self, *rounds):
        self.rounds.extend(rounds)
        self._ids = count(1)

    def _respond(self, received):
        said = self.rounds.popleft() if self.rounds else self.then(received.body)
        if isinstance(said, wire.Send):
            return said
        text, asked = (said, []) if isinstance(said, str) else ("", said)
        calls = [wire.tool_call(name, arguments, self.new_id()) for name, arguments in asked]
        streams, sent = received.body.get("stream"), self.input_tokens(received)
        if "/chat/completions" in received.path:
            return _chat(text, calls, streams, sent)
        if "/responses" in received.path:
            return _response(text, calls, streams, sent)
        if "/messages" in received.path:
            return _message(text, calls, streams, sent)
        parts = [google.call(name, **arguments) for name, arguments in asked] or [text]
        reply = google.reply(*parts, usageMetadata=google.usage(sent))
        return google.stream(reply) if "stream" in received.path else reply


def _chat(text, calls, streams, sent):
    usage = wire.usage(sent, total_tokens=sent + 5)
    if not streams:
        return wire.chat(text, calls=calls, usage=usage)
    deltas = [{"tool_calls": [{"index": n, **call}]} for n, call in enumerate(calls)]
    return wire.sse(
        wire.chunk(delta={"role": "assistant", "content": text}),
        *(wire.chunk(delta=delta) for delta in deltas),
        wire.chunk(finish="tool_calls" if calls else "stop"),
        wire.chunk(choices=[], usage=usage),
    )


def _response(text, calls, streams, sent):
    usage = {
        "input_tokens": sent,
        "output_tokens": 5,
        "total_tokens": sent + 5,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = wire.response(text, calls=calls, usage=usage)
    for item in whole["output"] if calls else ():
        item |= {"id": f"fc_{item['call_id']}", "status": "completed"}
    if not streams:
        return whole
    begun = {**whole, "status": "in_progress", "output": [], "usage": None}
    items = [
        {"type": f"response.output_item.{stage}", "output_index": n, "item": item}
        for n, item in enumerate(whole["output"])
        for stage in ("added", "done")
    ]
    events = [
        {"type": "response.created", "response": begun},
        *items,
        {"type": "response.completed", "response": whole},
    ]
    numbered = [{**event, "sequence_number": n} for n, event in enumerate(events)]
    return wire.sse(*numbered, done=False, named=True)


def _message(text, calls, streams, sent):
    blocks = [
        anthropic_wire.tool_use(call["function"]["name"], json.loads(call["function"]["arguments"]))
        | {"id": call["id"]}
        for call in calls
    ] or [{"type": "text", "text": text}]
    stop = "tool_use" if calls else "end_turn"
    whole = anthropic_wire.message(*blocks, stop=stop, usage=anthropic_wire.usage(sent))
    return anthropic_wire.stream(whole) if streams else whole
