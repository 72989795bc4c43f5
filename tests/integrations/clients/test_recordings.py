"""Real exchanges with real providers, sent through the real SDKs to a mock transport."""

import warnings
from contextlib import nullcontext, suppress

import pytest

from tests.integrations.clients.mock_http import mock_client
from tests.support import recordings
from tests.support.provider import Send
from tests.support.telemetry import ours

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/v1/messages"}
RECORDINGS = recordings.conversations(*PATHS)

pytestmark = pytest.mark.skipif(not RECORDINGS, reason="the recordings are not on this machine")


def replay(exchange):
    api, request, raw = exchange["api"], exchange["request"], exchange["response"].encode()
    streams = bool(request.get("stream"))
    if streams and exchange["status"] == 200:
        reply = Send(chunks=[raw[at : at + 500] for at in range(0, len(raw), 500)])
    else:
        reply = Send(raw, exchange["status"])
    library = "anthropic" if api == "messages" else "openai"
    client = mock_client(library, exchange["url"].removesuffix(PATHS[api]), reply)
    if api == "responses" and not hasattr(client, "responses"):
        pytest.skip("this SDK has no Responses API")

    # The recorded body goes as it is, whichever parameters this version of the SDK knows.
    given = {"model": "replaced", "stream": streams, "extra_body": request, "timeout": 10}
    refused = pytest.raises(pytest.importorskip(library).APIStatusError)
    with refused if exchange["status"] >= 400 else nullcontext(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if api == "chat":
            result = client.chat.completions.create(messages=[], **given)
        elif api == "responses":
            result = client.responses.create(**given)
        else:
            result = client.messages.create(messages=[], max_tokens=1, **given)
        if streams:
            with suppress(pytest.importorskip(library).APIError):  # one ends in an error event
                list(result)


def answered_ids(request):
    def walk(value):
        if isinstance(value, list):
            for item in value:
                yield from walk(item)
        elif isinstance(value, dict):
            if value.get("role") == "tool":
                yield value["tool_call_id"]
            elif value.get("type") in ("tool_result", "function_call_output"):
                yield value.get("tool_use_id") or value["call_id"]
            else:
                yield from walk(value.get("content"))

    return set(walk(request.get("messages") or request.get("input")))


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda recording: recording["name"])
def test_recording(telemetry, recording):
    exchanges = recording["exchanges"]
    for exchange in exchanges:
        replay(exchange)

    spans = telemetry.calls()
    for at, (exchange, span) in enumerate(zip(exchanges, spans, strict=True)):
        expected = exchange["expected"] or {}
        for count in ("input_tokens", "output_tokens"):
            assert span.attributes.get(f"gen_ai.usage.{count}") == expected.get(count)
        if expected.get("cost_usd") is not None:
            assert ours(span, "cost.source") == "provider"
            assert ours(span, "cost.amount") == pytest.approx(expected["cost_usd"], rel=1e-9)
        else:
            assert ours(span, "cost.source") != "provider"
        if exchange["status"] >= 400:
            assert ours(span, "error.code")
        assert "stream_incomplete" not in ours(span, "truncated_flags")

        if at:
            new = answered_ids(exchange["request"]) - answered_ids(exchanges[at - 1]["request"])
            asked = exchanges[at - 1]["response"]
            if any(call and call.rpartition(":")[2] in asked for call in new):
                assert span.parent.span_id == spans[at - 1].parent.span_id
