"""The OpenAI SDK, which also serves Azure and every compatible server."""

from typing import Any

from otel_agent.capture.background import results_of
from otel_agent.capture.session import Session
from otel_agent.formats.retrieved import openai_batch_line
from otel_agent.integrations.clients import old_streams, retrievals, stainless
from otel_agent.integrations.patching import Patches
from otel_agent.records.wire import Endpoint


def _watch(session: Session, endpoint: Endpoint, path: str, response: Any) -> None:
    match path.split("/")[1:]:
        case ["responses", _] | ["responses", _, "cancel"]:
            retrievals.watch_response(session, endpoint, response)
        case ["batches", _]:
            retrievals.watch_batch(session, endpoint, response)
        case ["files", file, "content"]:
            batch = results_of(session).batch_of((endpoint.host, file))
            retrievals.watch_results(session, endpoint, response, batch, openai_batch_line)


def install(patches: Patches) -> None:
    stainless.install(patches, "openai", _watch)
    old_streams.install(patches, "openai", fixed_in=3)
