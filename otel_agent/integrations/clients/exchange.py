"""One model call inside a client library, which may send its request several times."""

from contextvars import ContextVar
from time import time_ns
from typing import Any

from otel_agent.capture.calls import ModelCall
from otel_agent.records.steps import Failure
from otel_agent.safety.shield import shielded


class Exchange:
    """Enter it around the client's request, so that hooks deeper in the client can find it."""

    _last_failure: tuple[Failure, int] | None = None

    def __init__(self, call: ModelCall, client: Any) -> None:
        self.call, self.client = call, client

    def __enter__(self) -> None:
        self._token = current_exchange.set(self)
        self.call.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.call.__exit__(kind, error, traceback)
        try:
            self.request_ended(error)
        finally:
            # An unfinished coroutine is collected in another context, where a reset would raise.
            if kind is not GeneratorExit:
                current_exchange.reset(self._token)

    def request_ended(self, error: BaseException | None) -> None:
        """The client's request has returned or raised. A stream may still be open."""
        raise NotImplementedError

    def attempt_failed(self, failure: Failure, at_ns: int | None = None) -> None:
        self._last_failure = failure, at_ns or time_ns()

    def attempt_begins(self) -> None:
        """A failed attempt counts as a resend only once another attempt follows it."""
        if self._last_failure is not None:
            shielded(self.call.resent)(*self._last_failure)
            self._last_failure = None


current_exchange: ContextVar[Any] = ContextVar("otel_agent_exchange", default=None)


def exchange_of(client: Any) -> Any:
    """The exchange that `client` is making in this context, or None."""
    exchange = current_exchange.get()
    return exchange if exchange is not None and exchange.client is client else None
