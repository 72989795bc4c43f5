"""Whether we are on. The session, with all that it imports, is built at its first use."""

import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_agent.safety.shield import shielded
from otel_agent.settings.definitions import Settings

if TYPE_CHECKING:
    from otel_agent.capture.session import Session


class Setup(NamedTuple):
    settings: Settings
    tracer_provider: Any = None
    meter_provider: Any = None
    logger_provider: Any = None


setup: Setup | None = None
session: "Session | None" = None
_starting = threading.RLock()


def active() -> "Session | None":
    return session or (_start() if setup else None)


@shielded
def _start() -> "Session | None":
    global session
    from otel_agent.capture import lifecycle
    from otel_agent.capture.session import Session

    with _starting:
        if session is None and setup is not None:
            session = Session(setup, lifecycle.start_threads)
            lifecycle.start(session)
    return session


def turn_on(given: Setup) -> None:
    global setup
    setup = given


def turn_off() -> None:
    global setup, session
    ending, setup, session = session, None, None
    if ending is not None:
        from otel_agent.capture import lifecycle

        lifecycle.stop(ending)
