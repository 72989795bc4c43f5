"""Close runs when they are due, and get everything out before the process ends."""

import atexit
import gc
import math
import os
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from otel_agent.capture import background, exporting, state
from otel_agent.capture.scope import current_owner, current_scope, thread_owner
from otel_agent.capture.session import Session
from otel_agent.safety.shield import shielded
from otel_agent.telemetry import histograms

TICK_SECONDS = 1.0
CHECKPOINT_TICKS = 5
LAST_FLUSH_SECONDS = 2.0  # unless `exit_timeout` is set


def start(session: Session) -> None:
    # Registered after the SDK's own handlers, so that it runs before them.
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)
    for provider in exporting.providers(session):
        if "shutdown" not in vars(provider):
            provider.shutdown = _after_closing_runs(provider, provider.shutdown)
            if hasattr(provider, "get_meter"):
                provider.force_flush = _after_recording(provider.force_flush)


def start_threads(session: Session) -> None:
    """At a process's first run: a forked child that makes no call gets no thread of ours."""
    threading.Thread(target=_reap, args=(session,), name="otel_agent", daemon=True).start()
    if session.settings.exit_timeout is not None:
        session.at_exit = exporting.standby_threads(len(exporting.providers(session)))


def stop(session: Session) -> None:
    atexit.unregister(_at_exit)
    if _note_collection in gc.callbacks:
        gc.callbacks.remove(_note_collection)
    close_all(session)
    session.stopped = True
    if session.store is not None:
        session.store.close(LAST_FLUSH_SECONDS)


def _note_collection(phase: str, _: object) -> None:
    if (session := state.session) is not None:
        session.collecting_thread = threading.get_ident() if phase == "start" else None


def _after_closing_runs(provider: Any, shutdown: Callable[..., Any]) -> Callable[..., Any]:
    """A program that shuts its providers down itself would lose the runs that are still open."""

    def close_then_shut_down(*args: Any, **kwargs: Any) -> Any:
        if (session := state.session) is not None and provider in exporting.providers(session):
            close_all(session)
        return shutdown(*args, **kwargs)

    return close_then_shut_down


def _after_recording(force_flush: Callable[..., Any]) -> Callable[..., Any]:
    def record_then_flush(*args: Any, **kwargs: Any) -> Any:
        histograms.record_waiting()
        return force_flush(*args, **kwargs)

    return record_then_flush


def _reap(session: Session) -> None:
    pause, ticks = threading.Event(), 0  # not `time.sleep`, which tests often replace
    while not pause.wait(TICK_SECONDS) and not session.stopped:
        ticks += 1
        tick(session, monotonic(), checkpoint=ticks % CHECKPOINT_TICKS == 0)


@shielded
def tick(session: Session, now: float, *, checkpoint: bool = False) -> None:
    session.run_deferred()
    background.stop_waiting(session, now)
    with session:
        session.runs.close_due(now)
        if checkpoint and session.store is not None:
            for run in session.runs.all:
                if run.unsaved:
                    run.checkpoint()
    _record_histograms(session)


def _record_histograms(session: Session) -> None:
    with session:  # so that a flush waits for a batch that another thread is making
        histograms.record_waiting()


@shielded
def close_all(session: Session, *, killed: bool = False) -> None:
    session.run_deferred()
    with session:
        for run in reversed(list(session.runs.all)):  # children first
            bounded = run.kind in ("explicit", "framework") and not run.ending
            run.close(cut_short=bounded or (killed and run.kind == "process"))
    _record_histograms(session)


@shielded
def flush(timeout: float) -> bool:
    session = state.session
    if session is None:
        return True
    session.run_deferred()
    owner, turn = current_owner(), current_scope().turn
    if turn and turn.call and turn.call.settle:
        turn.call.settle(False)
    background.stop_waiting(session, math.inf)
    with session:
        for run in session.runs.idle():
            # Another thread or task may be in the middle of its tool loop.
            if not run.awaits_tools or run.owner is owner:
                run.close()
    _record_histograms(session)
    return exporting.export(session, timeout)


@shielded
def crashed(session: Session, error: BaseException) -> None:
    """`error` is ending the process."""
    thread_owner().crashed(error)
    with session:
        if session.runs.process is not None:
            session.runs.process.fail(error)


@shielded
def last_flush(session: Session, *, killed: bool) -> None:
    """The process is about to end without running its exit handlers."""
    if not session.used or session.flushed_at_exit:
        return
    timeout = session.settings.exit_timeout or LAST_FLUSH_SECONDS
    deadline, closed = monotonic() + timeout, threading.Event()

    def close() -> None:
        close_all(session, killed=killed)
        closed.set()

    exporting.in_new_thread(close)  # this thread may have been stopped while it held any lock
    closed.wait(timeout)
    exporting.export(session, max(deadline - monotonic(), 0.01))


@shielded
def _at_exit() -> None:
    session = state.session
    if session is None:
        return
    session.flushed_at_exit = True
    error = getattr(sys, "last_value", None)
    if error is not None and not hasattr(sys, "ps1"):  # a prompt keeps errors that ended nothing
        crashed(session, error)
    close_all(session)
    timeout = session.settings.exit_timeout
    if timeout and session.at_exit:
        exported = exporting.export(session, timeout, session.at_exit)
        exporting.skip_shutdown_at_exit(session, exported=exported)
    if session.store is not None:
        session.store.close(0 if timeout else LAST_FLUSH_SECONDS)


@shielded
def _after_fork() -> None:
    if (session := state.session) is not None:
        for run in session.runs.all:
            run.closing = run.closed = True
        session.metrics.forget_inherited()
        histograms.forget_inherited()
        session.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
