"""The Anthropic SDK, with its clients for Bedrock, Vertex and other platforms."""

from typing import Any

from otel_agent.capture.session import Session
from otel_agent.formats.anthropic_messages import NOT_SENT, with_usage_of
from otel_agent.formats.fields import table
from otel_agent.formats.retrieved import anthropic_batch_line
from otel_agent.integrations.clients import anthropic_spans, old_streams, retrievals, stainless
from otel_agent.integrations.clients.exchange import exchange_of
from otel_agent.integrations.clients.stainless import StainlessExchange
from otel_agent.integrations.patching import Patches
from otel_agent.records.text import from_json
from otel_agent.records.wire import Endpoint, Json
from otel_agent.safety.shield import shielded

MODULE = "anthropic._base_client"


def _watch(session: Session, endpoint: Endpoint, path: str, response: Any) -> None:
    match path.split("/"):
        case [*_, "messages", "batches", batch, "results"]:
            retrievals.watch_results(session, endpoint, response, batch, anthropic_batch_line)


@shielded
def _middleware_done(exchange: StainlessExchange, received: list[Any], result: Any) -> None:
    """The program gets one response, but is billed for each one that middleware received."""
    if not received:
        exchange.call.finish(NOT_SENT)
        return
    response = getattr(result, "http_response", received[-1])
    exchange.read(response)
    if len(received) > 1 and all(hasattr(each, "_content") for each in (response, *received)):
        bodies: list[Json] = [table(from_json(each.content)) for each in (response, *received)]
        exchange.parsed = with_usage_of(bodies[0], bodies[1:])


def _finalize(original: Any) -> Any:
    def finalize(self: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = exchange_of(self)
        if exchange is not None and exchange.middleware_responses is not None:
            _middleware_done(exchange, exchange.middleware_responses, result)
        return original(self, result, *args, **kwargs)

    return finalize


def install(patches: Patches) -> None:
    stainless.install(patches, "anthropic", _watch)
    old_streams.install(patches, "anthropic", fixed_in=1)
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        patches.wrap(MODULE, f"{client}._finalize_middleware_result", _finalize, optional=True)
    anthropic_spans.install(patches, MODULE)
