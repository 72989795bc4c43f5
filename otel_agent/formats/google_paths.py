"""Google names the model, and what is asked of it, in the URL's path."""

import re
from typing import NamedTuple

from otel_agent.formats.fields import items, table
from otel_agent.formats.google_generate import EmbedReader, GenerateReader
from otel_agent.records.wire import Json, Reader

_GENERATE, _EMBED = GenerateReader(), EmbedReader()
_READERS: dict[str, Reader] = {
    "generateContent": _GENERATE,
    "streamGenerateContent": _GENERATE,
    "embedContent": _EMBED,
    "batchEmbedContents": _EMBED,
    "predict": _EMBED,
}
_CALL = re.compile(r"(?:\bmodels/|(?=\b(?:tunedModels|endpoints)/))([^:?]+):(\w+)(?:\?|$)")


class GoogleCall(NamedTuple):
    reader: Reader
    body: Json  # as the readers take it
    path: str
    model_at: tuple[int, int]
    wire: Json

    def edited(self, body: Json) -> tuple[str, dict[str, object]]:
        """The path and the wire body that send `body` instead."""
        start, stop = self.model_at
        sent = {key: value for key, value in body.items() if key not in ("model", "stream")}
        sent |= {key: self.wire[key] for key in ("model", "stream") if key in self.wire}
        model = str(body["model"]).removeprefix("models/")
        return self.path[:start] + model + self.path[stop:], sent


def google_call(path: str, wire: Json) -> GoogleCall | None:
    found = _CALL.search(path)
    if found is None or (reader := _READERS.get(found[2])) is None:
        return None
    instances = items(wire.get("instances"))
    # Images are made with `predict` too.
    if found[2] == "predict" and not (instances and "content" in table(instances[0])):
        return None
    body = {key: value for key, value in wire.items() if not key.startswith("_")}
    body |= {"model": found[1], "stream": found[2] == "streamGenerateContent"}
    return GoogleCall(reader, body, path, found.span(1), wire)
