"""Bedrock's Converse and ConverseStream, through botocore. Every other AWS call passes by."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from otel_agent.capture import state
from otel_agent.diagnosis.errors import call_failure, status_failure
from otel_agent.formats.bedrock_converse import ConverseReader
from otel_agent.formats.error_codes import code_for
from otel_agent.formats.fields import count, name, table
from otel_agent.formats.providers import endpoint_of
from otel_agent.integrations.calls import begin_call
from otel_agent.integrations.clients.parsed_reply import ParsedReplyReader
from otel_agent.integrations.patching import Patches
from otel_agent.records.steps import Failure
from otel_agent.records.text import to_json
from otel_agent.records.wire import Json
from otel_agent.safety.shield import shielded

_OPERATIONS = ("Converse", "ConverseStream")
_READER = ConverseReader()

_current: ContextVar[ParsedReplyReader | None] = ContextVar("otel_agent_bedrock", default=None)
_streams: WeakKeyDictionary[Any, ParsedReplyReader] = WeakKeyDictionary()


def _metadata(parsed: Any) -> Json:
    return table(table(parsed).get("ResponseMetadata"))


def _refusal(parsed: Any, error: BaseException | None = None) -> Failure | None:
    status = count(_metadata(parsed).get("HTTPStatusCode")) or 0
    told = to_json(table(parsed).get("Error"))
    return status_failure(status, told, error) if status >= 400 else None


def _failure(error: BaseException, answered: bool) -> Failure:
    parsed = getattr(error, "response", None)
    failure = _refusal(parsed, error) or call_failure(error, answered=answered)
    if answered and (told := table(parsed).get("Error")):
        return replace(failure, code=code_for(None, to_json(told)))
    if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
        return replace(failure, code="auth", reached_server=False)
    return failure


@shielded
def _begin(client: Any, operation: str, given: Any) -> tuple[ParsedReplyReader, Any] | None:
    """The call, and the arguments to send."""
    if state.setup is None or client.meta.service_model.service_name != "bedrock-runtime":
        return None
    body = {**given, "stream": True} if operation == "ConverseStream" else dict(given)
    # Private and FIPS endpoints have names of many forms.
    endpoint = endpoint_of(client.meta.endpoint_url)._replace(provider="aws.bedrock")
    if (call := begin_call(_READER, body, endpoint)) is None:
        return None
    if call.body is not body:
        given = {key: value for key, value in call.body.items() if key != "stream"}
    return ParsedReplyReader(call, _failure), given


@shielded
def _answered(followed: ParsedReplyReader, parsed: Json) -> None:
    call = followed.call
    call.request_id = name(_metadata(parsed).get("RequestId"))
    stream = parsed.get("stream")
    if stream is None:
        call.finish({key: value for key, value in parsed.items() if key != "ResponseMetadata"})
    elif type(stream).__name__ == "EventStream":
        _streams[stream] = followed
        followed.streams(stream)
    else:  # a test double, whose events we would have to take from the program
        call.finish({})


def _make_api_call(original: Any) -> Any:
    def make_api_call(self: Any, operation_name: str, api_params: Any) -> Any:
        begun = _begin(self, operation_name, api_params) if operation_name in _OPERATIONS else None
        if begun is None:
            return original(self, operation_name, api_params)
        followed, api_params = begun
        token = _current.set(followed)
        try:
            with followed.call:
                parsed = original(self, operation_name, api_params)
        except BaseException as error:
            told = _metadata(getattr(error, "response", None))
            followed.call.request_id = name(told.get("RequestId"))
            followed.end(error)
            raise
        finally:
            _current.reset(token)
        _answered(followed, parsed)
        return parsed

    return make_api_call


@shielded
def _attempt_ended(followed: ParsedReplyReader, outcome: Any) -> None:
    response, error = outcome
    if (failure := _refusal(response[1]) if error is None else call_failure(error)) is not None:
        followed.attempt_failed(failure)


def _get_response(original: Any) -> Any:
    def get_response(self: Any, request: Any, operation_model: Any, *args: Any, **kw: Any) -> Any:
        followed = _current.get()
        # Credentials can be renewed, with AWS calls of their own, in the middle of ours.
        if followed is None or operation_model.name not in _OPERATIONS:
            return original(self, request, operation_model, *args, **kw)
        followed.attempt_begins()
        outcome = original(self, request, operation_model, *args, **kw)
        _attempt_ended(followed, outcome)
        return outcome

    return get_response


def _iterate(original: Any) -> Any:
    def __iter__(self: Any) -> Any:
        followed = _streams.get(self)
        return original(self) if followed is None else followed.events(original(self), followed.add)

    return __iter__


def _close(original: Any) -> Any:
    def close(self: Any) -> Any:
        if (followed := _streams.pop(self, None)) is not None:
            followed.end()
        return original(self)

    return close


def install(patches: Patches) -> None:
    # Without a stream's events, its span would be a guess.
    if patches.wrap("botocore.eventstream", "EventStream.__iter__", _iterate):
        patches.wrap("botocore.client", "BaseClient._make_api_call", _make_api_call)
    patches.wrap("botocore.eventstream", "EventStream.close", _close)
    patches.wrap("botocore.endpoint", "Endpoint._get_response", _get_response)
