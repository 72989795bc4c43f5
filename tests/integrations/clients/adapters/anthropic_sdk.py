import base64
import json
import struct
from dataclasses import replace
from zlib import crc32

import pytest

from tests.integrations.clients import anthropic_wire as wire
from tests.integrations.clients.adapter import Adapter
from tests.support.provider import Send

SEARCH = {
    "name": "search",
    "input_schema": {"type": "object", "properties": {"page": {"type": "integer"}}},
}


class Messages(Adapter):
    name, library, model = "anthropic.messages", "anthropic", wire.MODEL
    client_class = "Anthropic"
    opening = 3
    overflow_message = "prompt is too long: 210000 tokens > 200000 maximum"

    def credentials(self):
        return {"api_key": "test"}

    def connect(self, server, *, is_async, retries, timeout):
        import anthropic

        make = getattr(anthropic, "Async" * is_async + self.client_class)
        options = {"base_url": server.origin, "max_retries": retries, "timeout": timeout}
        return make(**options, **self.credentials())

    def messages(self, client):
        return client.messages

    def call(self, client, history, *, stream):
        request = {"model": self.model, "max_tokens": 100, "messages": history, "tools": [SEARCH]}
        create = self.messages(client).create  # old versions ignore the client's own timeout
        return create(**request, system="Be brief.", stream=stream, timeout=client.timeout)

    def answer(self, result, output):
        block = {"type": "tool_result", "tool_use_id": result.content[-1].id, "content": output}
        return [
            {"role": "assistant", "content": result.content},
            {"role": "user", "content": [block]},
        ]

    def reply(self, *, cut=False):
        return Send(wire.message(stop="max_tokens" if cut else "end_turn"))

    def cached_reply(self):
        return Send(wire.message(usage=wire.usage(100, cache_read_input_tokens=900)))

    def tool_reply(self):
        return Send(wire.message(wire.tool_use("search", {"page": 1}), stop="tool_use"))

    def stream(self, *, cut=False):
        return wire.stream(wire.message(stop="max_tokens" if cut else "end_turn"))

    def stream_error(self):
        return wire.sse(wire.error(529, "Overloaded").body).chunks[0]

    def error(self, status, message="failed"):
        return wire.error(status, message)


class Beta(Messages):
    name = "anthropic.beta"

    def messages(self, client):
        if not hasattr(getattr(client, "beta", None), "messages"):
            pytest.skip("this SDK has no beta messages")
        return client.beta.messages


class Vertex(Messages):
    name, client_class = "anthropic.vertex", "AnthropicVertex"

    def credentials(self):
        return {"access_token": "test", "project_id": "test", "region": "us-east5"}


def aws_frame(payload, **headers):
    packed = b"".join(
        struct.pack("B", len(key) + 1)
        + f":{key.replace('_', '-')}".encode()
        + struct.pack(">BH", 7, len(value))
        + value.encode()
        for key, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(packed) + len(body), len(packed))
    frame = prelude + struct.pack(">I", crc32(prelude)) + packed + body
    return frame + struct.pack(">I", crc32(frame))


class Bedrock(Messages):
    name, client_class = "anthropic.bedrock", "AnthropicBedrock"
    changing_headers = ("authorization", "x-amz-date")

    def credentials(self):
        pytest.importorskip("boto3")
        return {"aws_access_key": "test", "aws_secret_key": "test", "aws_region": "us-east-1"}

    def stream(self, *, cut=False):
        plain = super().stream(cut=cut)
        events = [chunk.partition(b"data: ")[2].strip() for chunk in plain.chunks]
        payloads = [{"bytes": base64.b64encode(event).decode()} for event in events]
        chunks = [aws_frame(each, message_type="event", event_type="chunk") for each in payloads]
        headers = {"content-type": "application/vnd.amazon.eventstream"}
        return replace(plain, chunks=chunks, headers=headers)

    def stream_error(self):
        kind = "internalServerException"
        return aws_frame({"message": "failed"}, message_type="exception", exception_type=kind)


ADAPTERS = [Messages(), Beta(), Vertex(), Bedrock()]
