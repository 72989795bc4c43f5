"""Tell from a request that LiteLLM posts which provider's format it is in."""

import re
from base64 import b64decode
from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import NamedTuple
from urllib.parse import quote, unquote

from otel_agent.formats.anthropic_messages import MessagesReader
from otel_agent.formats.bedrock_converse import ConverseReader
from otel_agent.formats.fields import table, text
from otel_agent.formats.google_paths import google_call
from otel_agent.formats.ollama import OllamaEmbedReader, OllamaReader
from otel_agent.formats.openai_chat import ChatReader, CompletionReader, EmbeddingReader
from otel_agent.formats.openai_responses import ResponsesReader
from otel_agent.records.text import from_json
from otel_agent.records.wire import Json, Reader

_MESSAGES, _CONVERSE, _OLLAMA = MessagesReader(), ConverseReader(), OllamaReader()
# A path's ending, a key that the body has in that format, and its reader.
_BY_ENDING: tuple[tuple[str, str, Reader], ...] = (
    ("/chat/completions", "messages", ChatReader()),
    ("/completions", "prompt", CompletionReader()),
    ("/embeddings", "input", EmbeddingReader()),
    ("/responses", "input", ResponsesReader()),
    ("/responses/compact", "input", ResponsesReader()),
    ("/v1/messages", "messages", _MESSAGES),
    ("/api/chat", "messages", _OLLAMA),
    ("/api/generate", "prompt", _OLLAMA),
    ("/api/embed", "input", OllamaEmbedReader()),
)
_BEDROCK = re.compile(r"/model/(.+)/(converse|invoke)(-stream|-with-response-stream)?$")
_VERTEX_PARTNER = re.compile(r"/models/([^/:]+):(?:streamR|r)awPredict$")
_MAYBE = re.compile(rf"(?:{'|'.join(each[0] for each in _BY_ENDING)}|:\w+)$|/model/")


class Route(NamedTuple):
    reader: Reader
    body: Json  # as the reader takes it
    # The URL and wire body that send an edited `body`. None where we cannot edit.
    edited: Callable[[Json], tuple[str, Json]] | None = None
    unframe: Callable[[bytes], list[Json]] | None = None
    provider: str | None = None


def may_be_a_call(url: str) -> bool:
    """A quick look, before the body is parsed."""
    return _MAYBE.search(url.partition("?")[0]) is not None


def find_route(url: str, wire: Json) -> Route | None:
    path = url.partition("?")[0]
    for ending, key, reader in _BY_ENDING:
        if path.endswith(ending) and key in wire:
            in_lines = reader is _OLLAMA and wire.get("stream") is not False
            return Route(reader, wire, lambda body: (url, body), _lines if in_lines else None)
    if (bedrock := _BEDROCK.search(path)) is not None:
        return _bedrock_route(url, wire, bedrock)
    if "anthropic_version" in wire and (partner := _VERTEX_PARTNER.search(path)) is not None:
        return Route(_MESSAGES, {**wire, "model": partner[1]})
    if (google := google_call(url, wire)) is not None:
        return Route(google.reader, google.body, google.edited)
    return None


def _bedrock_route(url: str, wire: Json, found: re.Match[str]) -> Route | None:
    model, streams = unquote(found[1]), bool(found[3])
    if found[2] == "invoke":  # each maker has its own format here
        body = {**wire, "model": model, "stream": streams}
        route = Route(_MESSAGES, body, None, _invoked if streams else None, "aws.bedrock")
        return route if "anthropic_version" in wire else None

    def edited(body: Json) -> tuple[str, Json]:
        chosen = found[1] if body["modelId"] == model else quote(body["modelId"], safe="")
        sent = {key: value for key, value in body.items() if key not in ("modelId", "stream")}
        return url[: found.start(1)] + chosen + url[found.end(1) :], sent

    body = {**wire, "modelId": model, "stream": streams}
    return Route(_CONVERSE, body, edited, _aws_events if streams else None, "aws.bedrock")


def read_only(reader: Reader) -> Reader:
    """Under a name that no editor has, so that no setting claims an edit that was not sent."""
    twin = copy(reader)
    twin.name = f"{reader.name}.read_only"
    return twin


def _lines(received: bytes) -> list[Json]:
    return [event for line in received.splitlines() if (event := table(from_json(line)))]


def _aws_events(received: bytes) -> list[Json]:
    # LiteLLM needs botocore for these streams itself.
    aws = import_module("botocore.eventstream")

    events: list[Json] = []
    frames = aws.EventStreamBuffer()
    try:
        # It copies what is left after each frame, so it gets a little at a time.
        for start in range(0, len(received), 4096):
            frames.add_data(received[start : start + 4096])
            for frame in frames:
                kind = frame.headers.get(":event-type") or frame.headers.get(":exception-type")
                events.append({text(kind): from_json(frame.payload)})
    except aws.ParserError:
        pass  # the program hears of it from LiteLLM; what came before still counts
    return events


def _invoked(received: bytes) -> list[Json]:
    """Anthropic's events, each inside one of Bedrock's."""
    return [
        table(from_json(b64decode(text(table(event["chunk"]).get("bytes")))))
        if "chunk" in event
        else {"type": "error", "error": {"type": next(iter(event))}}
        for event in _aws_events(received)
    ]
