"""Prompts, replies and tool data, for spans and for the store. All else is free of content."""

import os
from typing import TYPE_CHECKING

from opentelemetry.trace import Span

from otel_agent.capture.state import Setup
from otel_agent.diagnosis.errors import causes, message_of
from otel_agent.records.names import Flag
from otel_agent.records.steps import RunRecord
from otel_agent.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from otel_agent.assembly.runs import Run
    from otel_agent.capture.calls import ModelCall
    from otel_agent.store.content_keeping import ContentKeeper
    from otel_agent.store.evidence import ContentToStore
    from otel_agent.telemetry.content_export import Exporter

_CUT: tuple[Flag, ...] = ("captured_content",)


class Content:
    """Called under the session's lock, before the step's span ends."""

    def __init__(self, exporter: "Exporter | None", keeper: "ContentKeeper | None") -> None:
        self._exporter, self._keeper = exporter, keeper

    @classmethod
    def for_setup(cls, setup: Setup, metrics: Metrics) -> "Content | None":
        """None where no setting asks for content."""
        settings = setup.settings
        exports = (settings.capture_on_spans or settings.capture_in_events) and not settings.replay
        keeps = settings.store is not None and settings.store_content != "none"
        if not (exports or keeps):
            return None
        from otel_agent.records.scrubbing import known_secrets

        secrets = known_secrets(os.environ)
        exporter = keeper = None
        if exports:
            from otel_agent.telemetry.content_export import Exporter

            exporter = Exporter(setup, secrets)
        if keeps:
            from otel_agent.store.content_keeping import ContentKeeper

            keeper = ContentKeeper(settings, secrets, metrics.dropped)
        return cls(exporter, keeper)

    def request(self, call: "ModelCall") -> None:
        """Before it is sent; the program may change its messages afterwards."""
        if self._keeper:
            self._keeper.request(call)
        if self._exporter and self._exporter.request(call):
            call.flags += _CUT

    def reply(self, call: "ModelCall", error: BaseException | None) -> tuple[Flag, ...]:
        """Returns `captured_content` if we cut something that went on the span."""
        told = call.reply and call.reply.error
        errors = (told.message,) if error is None and told and told.message else _messages(error)
        if self._keeper:
            self._keeper.reply(call, error, errors)
        return _CUT if self._exporter and self._exporter.reply(call, errors) else ()

    def tool(
        self,
        run: "Run",
        seq: int,
        span: Span,
        arguments: str,
        result: str | None,
        error: BaseException | None,
    ) -> tuple[Flag, ...]:
        errors = _messages(error)
        if self._keeper:
            self._keeper.tool(run, seq, arguments, result, errors)
        cut = self._exporter and self._exporter.tool(span, arguments, result, errors)
        return _CUT if cut else ()

    def verdict(
        self, run: "Run", seq: int, span: Span, error: BaseException | None, actual: str | None
    ) -> None:
        """The validator's message and the value that it refused, for the model call `seq`."""
        message = None if error is None else message_of(error)
        if self._keeper:
            self._keeper.verdict(run, seq, message, actual)
        if self._exporter:
            self._exporter.verdict(span, message, actual)

    def escaped(self, run: "Run", error: BaseException) -> None:
        """The messages of an exception that ended the run."""
        errors = _messages(error)
        if self._keeper:
            self._keeper.escaped(run, errors)
        if self._exporter:
            self._exporter.escaped(run.span, errors)

    def to_store(
        self, run: "Run", record: RunRecord, still_open: bool
    ) -> "list[ContentToStore] | None":
        return self._keeper.to_store(run, record, still_open) if self._keeper else None


def _messages(error: BaseException | None) -> tuple[str, ...]:
    return () if error is None else tuple(map(message_of, causes(error)))
