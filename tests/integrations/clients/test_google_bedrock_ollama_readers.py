"""No JSON makes a reader raise: each sample is read again with one value of any other shape."""

from copy import deepcopy

import pytest

from otel_agent.formats.bedrock_converse import ConverseReader
from otel_agent.formats.google_generate import EmbedReader, GenerateReader
from otel_agent.formats.ollama import OllamaEmbedReader, OllamaReader
from tests.support import bedrock, google

ODD = [None, True, -1, 1e400, "", "\ud800", [], [None], [[]], {}, {"": {}}]

_SCHEMA = {"type": "OBJECT", "required": ["a"], "properties": {"a": {"items": {"enum": ["x"]}}}}
_PIECE = {"functionCall": {"name": "f", "partialArgs": [{"jsonPath": "$.a[0]", "stringValue": ""}]}}
_MODALITY = [{"modality": "AUDIO", "tokenCount": 1}]
GOOGLE = {
    **google.reply("a", _PIECE, usageMetadata=google.usage(promptTokensDetails=_MODALITY)),
    "contents": [{"role": "user", "parts": [{"functionResponse": {"response": {"output": 1}}}]}],
    "systemInstruction": {"parts": [{"text": "a", "thought": True}]},
    "tools": [{"functionDeclarations": [{"name": "f", "parameters": _SCHEMA}]}],
    "generationConfig": {"responseSchema": _SCHEMA, "responseMimeType": "application/json"},
    "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
    "promptFeedback": {"blockReason": "OTHER"},
    "predictions": [{"embeddings": {"statistics": {"token_count": 1}}}],
    "requests": [{"content": {"parts": [{"text": "a"}]}}],
}
_RESULT = {"toolResult": {"toolUseId": "t", "status": "error", "content": [{"json": {}}]}}
BEDROCK = {
    **bedrock.reply(bedrock.tool_use("f"), {"reasoningContent": {"reasoningText": {}}}).body,
    "usage": bedrock.usage(cacheDetails=[{"ttl": "1h", "inputTokens": 1}]),
    "messages": [{"role": "user", "content": [_RESULT, {"guardContent": {"text": {"text": ""}}}]}],
    "system": [{"text": "a"}],
    "toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {}}}], "toolChoice": {}},
    "outputConfig": {"textFormat": {"structure": {"jsonSchema": {"schema": "{}"}}}},
    "serviceTier": {"type": "flex"},
    "contentBlockStart": {"contentBlockIndex": 0, "start": {"toolUse": {"name": "f"}}},
    "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{"}}},
    "metadata": {"usage": bedrock.usage()},
}
_SAID = {"role": "assistant", "images": ["a"], "tool_calls": [{"function": {"arguments": {}}}]}
OLLAMA = {
    "messages": [_SAID],
    "message": _SAID,
    "input": ["a"],
    "options": {"num_predict": 1},
    "format": {},
    "done": True,
    "done_reason": "stop",
    "eval_count": 1,
    "error": "failed",
}


def variations(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        sound = value[key]
        for value[key] in ODD:
            yield
        value[key] = sound
        if isinstance(sound, dict | list):
            yield from variations(sound)


@pytest.mark.parametrize(
    "reader, sample",
    [
        (GenerateReader(), GOOGLE),
        (EmbedReader(), GOOGLE),
        (ConverseReader(), BEDROCK),
        (OllamaReader(), OLLAMA),
        (OllamaEmbedReader(), OLLAMA),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_odd_values(reader, sample):
    body = deepcopy(sample)
    for _ in variations(body):
        request, accumulator = reader.read_request(body), reader.accumulator()
        reader.read_tools(request.tools)
        assert all(type(reader.read_message(raw).text) is str for raw in request.messages)
        accumulator.add(body)
        for reply in map(reader.read_reply, (body, accumulator.body())):
            assert reply.usage is None or (reply.usage.input_tokens or 0) >= 0
