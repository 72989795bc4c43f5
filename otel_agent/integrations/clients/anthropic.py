"""The Anthropic SDK, with its clients for Bedrock, Vertex and other platforms."""

from typing import Any

from otel_agent.capture.session import Session
from otel_agent.formats.anthropic_messages import NOT_SENT, MessagesReader, with_usage_of
from otel_agent.formats.fields import table
from otel_agent.formats.retrieved import anthropic_batch_line
from otel_agent.integrations.clients import anthropic_spans, old_streams, retrievals, stainless
from otel_agent.integrations.clients.http_reply import ResponseReader
from otel_agent.integrations.clients.stainless import Exchange, current_exchange
from otel_agent.integrations.patching import Patches
from otel_agent.records.text import from_json
from otel_agent.records.wire import Endpoint, Json, Reader
from otel_agent.safety.shield import shielded

MODULE = "anthropic._base_client"
_ROUTES: dict[str, Reader] = {"/v1/messages": MessagesReader()}


def _watch(session: Session, endpoint: Endpoint, path: str, response: Any) -> None:
    match path.split("/"):
        case [*_, "messages", "batches", batch, "results"]:
            retrievals.watch_results(session, endpoint, response, batch, anthropic_batch_line)


@shielded
def _middleware_done(exchange: Exchange, hops: list[Any], result: Any) -> None:
    if not hops:
        exchange.call.finish(NOT_SENT)
        return
    response = getattr(result, "http_response", hops[-1])
    exchange.tap = ResponseReader(exchange.call, response)
    if len(hops) > 1 and all(hasattr(each, "_content") for each in (response, *hops)):
        bodies: list[Json] = [table(from_json(each.content)) for each in (response, *hops)]
        exchange.tap.replaced = with_usage_of(bodies[0], bodies[1:])


def _finalize(original: Any) -> Any:
    def finalize(self: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = current_exchange.get()
        if exchange is not None and exchange.client is self and exchange.hops is not None:
            _middleware_done(exchange, exchange.hops, result)
        return original(self, result, *args, **kwargs)

    return finalize


def install(patches: Patches) -> None:
    stainless.install(patches, MODULE, _ROUTES.get, _watch)
    old_streams.install(patches, "anthropic", fixed_in=1)
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        patches.wrap(MODULE, f"{client}._finalize_middleware_result", _finalize, optional=True)
    anthropic_spans.install(patches, MODULE)
