"""Turn one httpx response into the reply of a model call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from otel_agent.capture import background
from otel_agent.capture.calls import ModelCall
from otel_agent.diagnosis.errors import call_failure
from otel_agent.formats.sse import EventBuffer, unread_events
from otel_agent.integrations.clients.http_body import Body
from otel_agent.records.steps import Failure
from otel_agent.records.text import from_json, short_name
from otel_agent.records.wire import Json
from otel_agent.safety.shield import shielded

MAX_KEPT_BYTES = 64 * 2**20
_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")

taps: dict[int, "ResponseReader"] = {}  # by id() of the response, until the call ends


def request_id(headers: Any) -> str | None:
    for header in _REQUEST_ID_HEADERS:
        if value := headers.get(header):
            return short_name(value)
    return None


def _ignore(_: Json) -> None:
    pass


class ResponseReader:
    """It takes what the SDK parses, and reads the bytes itself only where the SDK did not.

    For each body or event that the SDK parses, set `last` and call `fold`. `unframe` is for a
    stream that is not server-sent events: it gives the events in the bytes.
    """

    def __init__(
        self, call: ModelCall, response: Any, unframe: Callable[[bytes], list[Json]] | None = None
    ) -> None:
        self.call, self._unframe = call, unframe
        call.request_id = request_id(response.headers)
        kind = response.headers.get("content-type", "")
        is_stream = "event-stream" in kind or (call.request.stream and "json" not in kind)
        self._accumulator = call.reader.accumulator() if is_stream or unframe else None
        self.fold = self._accumulator.add if self._accumulator else _ignore
        self.last: Json | None = None
        self.replaced: Json | None = None  # a hook's own account of the reply
        self._sdk_parses = False
        self._events = EventBuffer(MAX_KEPT_BYTES) if is_stream and not unframe else None
        self._done = False
        # Whether an event was seen. AWS's frames may hold some that we cannot see.
        self._began = unframe is not None or "amazon" in kind
        keeps = self._events is None or call.session.content is not None
        self._kept: bytearray | None = bytearray() if keeps else None
        self.body = Body(response, self)
        taps[self.body.key] = self
        self.buffered = self.body.buffered  # then nothing but `end` ends it
        if not self.buffered:
            call.settle = self._settle

    def end(self, error: BaseException | None = None) -> None:
        self.body.end(error)

    def _settle(self, force: bool) -> None:
        if force or (self._accumulator is not None and self._accumulator.finished):
            self.body.drop()

    def _leave_sdk(self) -> None:
        if taps.get(self.body.key) is self:
            del taps[self.body.key]

    def take(self, data: bytes) -> None:
        if self._kept is not None:
            self._kept += data
            if len(self._kept) > MAX_KEPT_BYTES:
                self._kept = None
        if self._events is None:
            return
        whole_events = self._events.cut(data)
        if self.last is not None or self._sdk_parses:
            self._sdk_parses = self._began = True
            self.last = None
        elif whole_events:
            self._leave_sdk()
            self._fold_bytes(whole_events)

    def _fold_bytes(self, data: bytes) -> None:
        events, done = unread_events(data, self.last)
        self._done = self._done or done
        self._began = self._began or bool(events) or self.last is not None
        for event in events:
            self.fold(event)

    def ended(self, data: bytes, error: BaseException | None) -> None:
        self._leave_sdk()
        call, source = self.call, self.body
        reply, whole = self._read(data) or (None, False)
        call.first_chunk_ns = source.first_ns
        failure = None if error is None else call_failure(error, answered=True)
        if failure is None and reply is None and source.exhausted:
            failure = Failure("provider_error", "not_json", reached_server=True)
        elif failure and failure.code == "output_rejected" and (reply is None or self._accumulator):
            # It is the envelope that would not parse, not what the model wrote.
            failure = replace(failure, code="provider_error")
        if reply is not None and call.body.get("background") is True:
            reply = background.submitted(call, reply, can_wait=failure is None)
            if reply is None:
                return
        # What the program does between the last chunk and closing is not the model's time.
        end_ns = source.last_ns if failure is None and (whole or source.dropped) else None
        call.finish(reply, failure, error, whole=whole, end_ns=end_ns)

    @shielded
    def _read(self, data: bytes) -> tuple[Json | None, bool]:
        received = None if self._kept is None else bytes(self._kept) + data if self._kept else data
        self._kept = None
        if self.call.session.content is not None:
            self.call.raw_reply = received
        if self._accumulator is None:
            reply = self.replaced or self.last or from_json(received or b"")
            return (reply, True) if isinstance(reply, dict) else (None, self.body.exhausted)
        if self._events is not None:
            self._fold_bytes(self._events.rest() + data)
            if not self._began and self.body.exhausted:
                return None, True
        elif self._unframe is not None:
            for event in self._unframe(received or b""):
                self.fold(event)
        return self._accumulator.body(), self._done or self._accumulator.finished
