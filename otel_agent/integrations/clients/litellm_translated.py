"""A call in a format that we cannot read, known only through LiteLLM's translation of it.

LiteLLM fills in missing usage with its own tokenizer and does not say so. Its counts stand only
where the provider's reply shows them too; otherwise ours do, labelled as estimates.
"""

import re
from typing import Any

from otel_agent.capture.calls import ModelCall
from otel_agent.diagnosis.errors import call_failure
from otel_agent.formats.fields import table
from otel_agent.formats.litellm_routes import Route, read_only
from otel_agent.formats.openai_chat import ChatReader, EmbeddingReader
from otel_agent.integrations.clients.parsed_reply import ParsedReplyReader
from otel_agent.records.text import from_json, to_json
from otel_agent.records.wire import Json
from otel_agent.safety.shield import shielded

_CHAT, _EMBEDDING = read_only(ChatReader()), read_only(EmbeddingReader())
_EMBEDDED = ("input", "inputs", "texts", "inputText", "prompt")
_COUNT = re.compile(rb'(?i)token[\w-]{0,20}"\s*:\s*"?(\d{1,12})')


def translated_route(log: Any, wire: Json) -> Route | None:
    """The request as the program gave it, from LiteLLM's logging object."""
    kind = str(getattr(log, "call_type", "")).rpartition(".")[2].removeprefix("a")
    if kind == "embedding":
        # From the wire, since some providers get each input in a request of its own.
        sent = next(filter(None, map(wire.get, _EMBEDDED)), None)
        return Route(_EMBEDDING, {"model": log.model, "input": sent}) if sent else None
    if kind != "completion":
        return None
    given = table(getattr(log, "optional_params", None))
    body = {key: given[key] for key in ("tools", "max_tokens") if key in given}
    return Route(
        _CHAT, {**body, "model": log.model, "messages": log.messages, "stream": log.stream}
    )


def _plain(result: Any) -> Json:
    return table(from_json(to_json(result.model_dump(warnings=False))))


class Translated(ParsedReplyReader):
    def __init__(self, call: ModelCall, response: Any) -> None:
        super().__init__(call, lambda error, _: call_failure(error, answered=True))
        self._told: set[int] = set()
        if call.request.stream:
            self.streams()
        elif hasattr(response, "_content"):
            received = response.content + to_json(dict(response.headers)).encode()
            self._told = set(map(int, _COUNT.findall(received))) - {0}
        if call.request.operation == "embeddings":  # which have only one count
            call.finish(
                {"usage": {"prompt_tokens": min(self._told)}} if len(self._told) == 1 else {}
            )

    def failed(self, error: BaseException) -> None:
        if not isinstance(error, StopIteration | StopAsyncIteration):
            self.end(error)

    @shielded
    def got(self, result: Any) -> None:
        """A reply or a chunk, on its way to the program."""
        if self.call.ended or not hasattr(result, "model_dump"):
            return
        # LiteLLM makes up ids, and puts its own prefix on the model's name.
        body = {key: value for key, value in _plain(result).items() if key not in ("id", "model")}
        usage = table(body.pop("usage", None))
        if self.call.request.stream:
            self.add(body)
            return
        counts = {key: usage.get(key) for key in ("prompt_tokens", "completion_tokens")}
        if self._told.issuperset(filter(None, counts.values())):
            body["usage"] = counts
        self.call.finish(body)
