"""Carry the current run into threads and pools, and see the exceptions that end them.

These hooks are installed at start-up, so they import the rest only once there is a session.
"""

import threading
from typing import Any

from otel_agent.capture import state
from otel_agent.integrations.patching import Patches


def _carry_scope(holder: object) -> None:
    if state.session is not None:
        from otel_agent.capture.scope import THREAD_ATTRIBUTE, current_scope

        vars(holder)[THREAD_ATTRIBUTE] = current_scope()


def _work_ended(error: BaseException | None) -> None:
    if (session := state.session) is not None:
        owner = session.callers.take_owner()
        if error is not None:
            session.crashed(owner, error)


def _start(original: Any) -> Any:
    def start(self: threading.Thread) -> Any:
        _carry_scope(self)
        return original(self)

    return start


def _excepthook(original: Any) -> Any:
    def excepthook(args: Any) -> Any:
        _work_ended(args.exc_value)
        return original(args)

    return excepthook


def _submit_job(original: Any) -> Any:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _carry_scope(self)

    return __init__


def _run_job(original: Any) -> Any:
    def run(self: Any, *args: Any) -> Any:
        # A worker serves many jobs, perhaps for many users. None inherits from the one before it.
        if state.session is not None:
            from otel_agent.capture.scope import NOWHERE, THREAD_ATTRIBUTE, scope_variable

            scope_variable.set(vars(self).pop(THREAD_ATTRIBUTE, NOWHERE))
        try:
            return original(self, *args)
        finally:
            _job_ended(getattr(self.future, "_exception", None))

    return run


def _job_ended(error: BaseException | None) -> None:
    if state.session is not None:
        from otel_agent.capture.scope import NOWHERE, scope_variable

        scope_variable.set(NOWHERE)
        _work_ended(error)


def install(patches: Patches) -> None:
    patches.wrap("threading", "Thread.start", _start)
    patches.wrap("threading", "excepthook", _excepthook)


def install_pools(patches: Patches) -> None:
    patches.wrap("concurrent.futures.thread", "_WorkItem.__init__", _submit_job)
    patches.wrap("concurrent.futures.thread", "_WorkItem.run", _run_job)
