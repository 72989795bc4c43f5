"""Count a Gemini batch once, when the program fetches its results."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from otel_agent.capture import state
from otel_agent.capture.background import results_of
from otel_agent.formats.fields import items, name, table, text
from otel_agent.formats.google_generate import GenerateReader
from otel_agent.formats.providers import endpoint_of
from otel_agent.formats.retrieved import Share
from otel_agent.integrations.clients.retrievals import record_batch
from otel_agent.records.text import from_json
from otel_agent.records.wire import Endpoint, Json
from otel_agent.safety.shield import shielded

_READER = GenerateReader()
_DOWNLOAD = re.compile(r"(files/[^:]+):download")


def _endpoint(client: Any) -> Endpoint:
    return endpoint_of(str(client._http_options.base_url))


def _shares(results: Iterable[Any], model: str = "") -> Iterable[Share]:
    for result in results:
        reply = _READER.read_reply(table(table(result).get("response")))
        if reply.usage is not None:
            usage = replace(reply.usage, output_tokens=reply.usage.output_tokens or 0)
            yield reply.model or model, usage


@shielded
def fetched(client: Any, method: str, path: str, response: Any) -> None:
    if method.lower() != "get" or not path.startswith("batches/"):
        return
    body = table(from_json(text(getattr(response, "body", None))))
    job = table(body.get("metadata"))
    output, batch = table(job.get("output")), name(body.get("name"))
    if not output or batch is None or (session := state.active()) is None:
        return
    inline: Json = table(
        output.get("inlinedResponses") or output.get("inlinedEmbedContentResponses")
    )
    if results := items(inline.get("inlinedResponses")):
        model = (name(job.get("model")) or "").removeprefix("models/")
        record_batch(session, _endpoint(client), batch, _shares(results, model))
    elif file := name(output.get("responsesFile")):
        results_of(session).expect_file((_endpoint(client).host, file), batch)


@shielded
def downloaded(client: Any, path: str, data: object) -> None:
    found = _DOWNLOAD.match(path)
    if found is None or not isinstance(data, bytes) or (session := state.active()) is None:
        return
    if batch := results_of(session).batch_of((_endpoint(client).host, found[1])):
        record_batch(session, _endpoint(client), batch, _shares(map(from_json, data.splitlines())))
