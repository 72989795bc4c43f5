"""Results that a program fetches later: background responses and batches."""

from dataclasses import replace

from otel_agent.formats.anthropic_messages import MessagesReader
from otel_agent.formats.fields import count, name, table
from otel_agent.formats.openai_responses import ResponsesReader
from otel_agent.formats.openai_usage import read_usage
from otel_agent.records.wire import Json, Message, Reply, Request, Usage, total_usage

Share = tuple[str, Usage]


class FetchedResponseReader(ResponsesReader):
    """We never saw its request, so the response is read as the request too."""

    name = "openai.fetched_response"

    def read_request(self, body: Json) -> Request:
        # Its own id, given as the previous one, joins it to the run that submitted it.
        own_id, model = name(body.get("id")), name(body.get("model"))
        return Request("fetch_response", model, previous_response_id=own_id, retrieved=True)


class BatchReader(ResponsesReader):
    """A batch as one call: from OpenAI's batch object, or else from the share of each result."""

    name = "batch"

    def __init__(self, shares: tuple[Share, ...] = ()) -> None:
        self._shares = shares

    def read_request(self, body: Json) -> Request:
        marker = Message("user", media=(f"batch {name(body.get('id'))}",))
        return Request("batch", self._model(body), [marker], retrieved=True)

    def _model(self, body: Json) -> str | None:
        models = {model for model, _ in self._shares}
        return name(models.pop() if len(models) == 1 else body.get("model"))

    def read_reply(self, body: Json) -> Reply:
        reply = Reply(name(body.get("id")), self._model(body), usage_by_model=self._shares)
        reply.price_context["processing"] = "batch"
        if self._shares:
            reply.usage = total_usage(usage for _, usage in self._shares)
        else:
            reply.usage = _with_output(read_usage(table(body.get("usage"))))
            reply.requests = count(table(body.get("request_counts")).get("completed")) or 1
        return reply


def _with_output(usage: Usage | None) -> Usage | None:
    """Embeddings have no output count."""
    return replace(usage, output_tokens=0) if usage and usage.output_tokens is None else usage


def openai_batch_line(line: Json) -> tuple[Share, ...]:
    body = table(table(line.get("response")).get("body"))
    usage = _with_output(read_usage(table(body.get("usage"))))
    return ((name(body.get("model")) or "", usage),) if usage else ()


def anthropic_batch_line(line: Json) -> tuple[Share, ...]:
    reply = MessagesReader().read_reply(table(table(line.get("result")).get("message")))
    return reply.usage_by_model or (((reply.model or "", reply.usage),) if reply.usage else ())
