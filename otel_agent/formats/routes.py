"""The one table of the HTTP paths that call a model, and the format that each one speaks."""

import re
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from otel_agent.formats.anthropic_messages import MessagesReader
from otel_agent.formats.bedrock_converse import ConverseReader
from otel_agent.formats.fields import items, table
from otel_agent.formats.framing import AWS_CHUNKS, AWS_EVENTS, JSON_LINES, Framing
from otel_agent.formats.google_generate import EmbedReader, GenerateReader
from otel_agent.formats.ollama import OllamaEmbedReader, OllamaReader
from otel_agent.formats.openai_chat import ChatReader, CompletionReader, EmbeddingReader
from otel_agent.formats.openai_responses import ResponsesReader
from otel_agent.records.wire import Json, Reader

READ_ONLY = ".read_only"


class Route(NamedTuple):
    # A pattern for the end of the path. A group named `model` holds the model where the body does
    # not, and a group named `stream` matches where the path asks for a stream.
    path: str
    reader: Reader
    # Whether a body is in this format. Other APIs have paths that end in the same way.
    accepts: Callable[[Json], bool] = lambda _: True
    sdk: str = ""  # the SDK whose hook captures this route
    # A pattern that only a model's API has in its paths, so that the body need not be seen.
    unmistakable: str = ""
    framing: Framing | None = None  # of a stream, where that is not server-sent events
    provider: str | None = None  # where the path shows it, whatever the host is
    editable: bool = True


def _has(key: str) -> Callable[[Json], bool]:
    return lambda wire: key in wire


def _embeds_text(wire: Json) -> bool:
    """Vertex AI's `predict` also makes images."""
    instances = items(wire.get("instances"))
    return bool(instances) and "content" in table(instances[0])


_GOOGLE = r"(?:\bmodels/|(?=\b(?:tunedModels|endpoints)/))(?P<model>[^:]+):"
_BEDROCK = r"/model/(?P<model>.+)/{}(?P<stream>-stream|-with-response-stream)?"

ROUTES = (
    Route("/chat/completions", ChatReader(), _has("messages"), "openai", "/chat/completions"),
    Route("/completions", CompletionReader(), _has("prompt"), "openai", "/v1/completions"),
    Route("/embeddings", EmbeddingReader(), _has("input"), "openai", "/v1/embeddings"),
    Route("/responses", ResponsesReader(), _has("input"), "openai", "/v1/responses"),
    Route("/responses/compact", ResponsesReader(), _has("input"), "openai"),
    Route("/v1/messages", MessagesReader(), _has("messages"), "anthropic"),
    Route("/api/chat", OllamaReader(), _has("messages"), framing=JSON_LINES),
    Route("/api/generate", OllamaReader(), _has("prompt"), framing=JSON_LINES),
    Route("/api/embed", OllamaEmbedReader(), _has("input")),
    Route(
        _BEDROCK.format("converse"),
        ConverseReader(),
        unmistakable="/model/[^ ]+/converse",
        framing=AWS_EVENTS,
        provider="aws.bedrock",
    ),
    Route(
        _BEDROCK.format("invoke"),
        MessagesReader(),
        _has("anthropic_version"),  # each maker of models has its own format on this path
        unmistakable="/model/[^ ]+/invoke",
        framing=AWS_CHUNKS,
        provider="aws.bedrock",
        editable=False,
    ),
    Route(
        r"/models/(?P<model>[^/:]+):(?:streamR|r)awPredict",
        MessagesReader(),
        _has("anthropic_version"),
        editable=False,
    ),
    Route(
        _GOOGLE + "(?:(?P<stream>streamG)|g)enerateContent",
        GenerateReader(),
        sdk="google",
        unmistakable="[gG]enerateContent",
    ),
    Route(
        _GOOGLE + "(?:embedContent|batchEmbedContents)",
        EmbedReader(),
        sdk="google",
        unmistakable=":embedContent|:batchEmbedContents",
    ),
    Route(_GOOGLE + "predict", EmbedReader(), _embeds_text, "google"),
)


class RoutedRequest(NamedTuple):
    """A request that the table knows."""

    route: Route
    body: Json  # as the reader takes it, with the model and `stream` from the path added
    url: str
    wire: Json  # the body as the client sends it
    model_span: tuple[int, int] | None = None  # in `url`

    def edited(self, body: Json) -> tuple[str, Json]:
        """The URL and the wire body that send `body` instead."""
        if self.model_span is None:
            return self.url, body
        key = _model_key(self.route)
        added = (key, "stream")
        sent = {name: value for name, value in body.items() if name not in added}
        sent |= {name: self.wire[name] for name in added if name in self.wire}
        if body[key] == self.body[key]:
            return self.url, sent
        model, (start, stop) = str(body[key]), self.model_span
        on_bedrock = self.route.provider == "aws.bedrock"
        model = quote(model, safe="") if on_bedrock else model.removeprefix("models/")
        return self.url[:start] + model + self.url[stop:], sent


def _model_key(route: Route) -> str:
    return "modelId" if isinstance(route.reader, ConverseReader) else "model"


@lru_cache(maxsize=256)
def _matches(path: str) -> tuple[tuple[Route, re.Match[str]], ...]:
    searched = ((route, re.search(f"{route.path}$", path)) for route in ROUTES)
    return tuple((route, found) for route, found in searched if found)


def route_of(url: str) -> Route | None:
    """The first route that the path alone fits. It is cheap, so ask before parsing a body."""
    matches = _matches(url.partition("?")[0])
    return matches[0][0] if matches else None


def route_request(url: str, wire: Json, sdk: str | None = None) -> RoutedRequest | None:
    """None unless the request is a model call in a format that we read."""
    for route, found in _matches(url.partition("?")[0]):
        if sdk not in (None, route.sdk) or not route.accepts(wire):
            continue
        if "model" not in (groups := found.groupdict()):
            return RoutedRequest(route, wire, url, wire)
        body = dict(wire)
        if route.sdk == "google":  # its SDK keeps parts of the URL under keys such as `_url`
            body = {key: value for key, value in body.items() if not key.startswith("_")}
        on_bedrock = route.provider == "aws.bedrock"
        body[_model_key(route)] = unquote(found["model"]) if on_bedrock else found["model"]
        if "stream" in groups or route.sdk == "google":
            body["stream"] = bool(groups.get("stream"))
        return RoutedRequest(route, body, url, wire, found.span("model"))
    return None


def readers_by_path(sdk: str) -> dict[str, Reader]:
    """For an SDK that gives each request's path exactly as the table has it."""
    return {route.path: route.reader for route in ROUTES if route.sdk == sdk}


def is_unmistakable(path: str) -> bool:
    """Whether a POST to this path goes to a model, whatever its host and body are."""
    return any(route.unmistakable and re.search(route.unmistakable, path) for route in ROUTES)


def renamed(reader: Reader, name: str) -> Reader:
    """Editors are found by a reader's name, so no setting edits a request under a new name."""
    twin = copy(reader)
    twin.name = name
    return twin


# For the formats that we know only through LiteLLM's translation of them to OpenAI's.
TRANSLATED_CHAT = renamed(ChatReader(), "translated.chat")
TRANSLATED_EMBEDDINGS = renamed(EmbeddingReader(), "translated.embeddings")
TRANSLATED = (TRANSLATED_CHAT, TRANSLATED_EMBEDDINGS)
