"""Whether we are on. The session, with all that it imports, is built at its first use."""

import os
from typing import TYPE_CHECKING

from otel_agent.capture.setup import Setup
from otel_agent.safety.locks import new_lock
from otel_agent.safety.shield import shielded

if TYPE_CHECKING:
    from otel_agent.capture.session import Session

setup: Setup | None = None
session: "Session | None" = None
_starting = new_lock()


def active() -> "Session | None":
    return session or (_start() if setup else None)


@shielded
def _start() -> "Session | None":
    global session
    from otel_agent.capture import lifecycle

    with _starting:
        if session is None and setup is not None:
            session = lifecycle.start(setup)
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


@shielded
def _after_fork() -> None:
    if session is not None:
        session.forget_inherited()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
