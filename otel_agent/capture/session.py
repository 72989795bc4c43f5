"""What all calls in a process share, and the one lock around it."""

import os
import random
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from otel_agent.assembly.open_runs import OpenRuns
from otel_agent.assembly.tracked import Turns
from otel_agent.capture.state import Setup
from otel_agent.pricing.pricer import Pricer
from otel_agent.safety.shield import absorb, shielded, warn_once
from otel_agent.settings.limits import limits_of
from otel_agent.telemetry.content import Content
from otel_agent.telemetry.metrics import metrics_for
from otel_agent.version import VERSION

if TYPE_CHECKING:
    from otel_agent.store.writer import Writer


class _PrivateIds(RandomIdGenerator):
    """The default generator draws from `random`, which would shift a seeded program's numbers."""

    def __init__(self) -> None:
        self.source = random.Random()

    def generate_span_id(self) -> int:
        return self.source.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self.source.getrandbits(128) or 1


class Session:
    """`with session:` holds the lock. Spans end after its release: an exporter may block."""

    def __init__(self, setup: Setup, start_threads: Callable[["Session"], None]) -> None:
        self.setup = setup
        self._start_threads = start_threads
        self.settings = settings = setup.settings
        provider: Any = setup.tracer_provider or trace.get_tracer_provider()
        self.tracer: Any = provider.get_tracer("otel_agent", VERSION)
        if settings.replay is not None:  # a provider with no exporter
            self.tracer = TracerProvider(shutdown_on_exit=False).get_tracer("otel_agent", VERSION)
        self.ids = _PrivateIds()
        if type(getattr(self.tracer, "id_generator", None)) is RandomIdGenerator:
            self.tracer.id_generator = self.ids
        resource = getattr(getattr(provider, "resource", None), "attributes", {})
        service = resource.get("service.name") or os.environ.get("OTEL_SERVICE_NAME")
        self.agent = str(settings.name or service or "unknown_service")
        self.agent_version: str | None = resource.get("service.version")
        # A replay is not traffic: it must move no total and no alert.
        self.metrics = metrics_for(setup.meter_provider, silent=settings.replay is not None)
        self.limits = limits_of(settings)
        self.pricer = Pricer(settings)
        self.content = Content.for_setup(setup, self.metrics)
        self.collecting_thread: int | None = None
        self.stopped = False
        self.reset()

    def reset(self) -> None:
        """Start empty. A forked child does, since its parent reports what it inherited."""
        self.ids.source.seed()
        self.runs = OpenRuns(self.metrics)
        self.turns = Turns()
        self.crashes: deque[tuple[int, type]] = deque(maxlen=64)
        self.used = self.flushed_at_exit = False
        self.store: Writer | None = None
        self.at_exit: Callable[[Callable[[], object]], None] | None = None
        self._lock = threading.RLock()
        self._holder: int | None = None
        self._depth = 0
        self._after: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self._deferred: deque[Callable[[], object]] = deque()

    @shielded
    def first_use(self) -> None:
        self.used = True
        self._start_threads(self)
        if self.settings.store is not None:
            from otel_agent.store.writer import Writer

            self.store = Writer(self.settings, warn_once, self.metrics.dropped, absorb)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        self._holder = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        due = None
        if not self._depth:
            self._holder = None
            if self._after:
                due, self._after = self._after, []
        self._lock.release()
        for work, arguments in due or ():
            try:
                work(*arguments)
            except Exception as error:
                absorb("Session.after", error)

    def after(self, work: Callable[..., object], *arguments: Any) -> None:
        """Do `work` in this thread, as soon as it has let go of the lock."""
        self._after.append((work, arguments))

    def end_span(self, span: trace.Span, end_ns: int) -> None:
        self._after.append((span.end, (end_ns,)))

    @property
    def interrupted(self) -> bool:
        """Whether a finalizer or signal has cut in on this thread, which may be holding locks."""
        return threading.get_ident() in (self._holder, self.collecting_thread)

    def defer(self, work: Callable[[], object]) -> None:
        self._deferred.append(work)

    def run_deferred(self) -> None:
        while self._deferred:
            try:
                work = self._deferred.popleft()
            except IndexError:  # another thread took it
                return
            work()
