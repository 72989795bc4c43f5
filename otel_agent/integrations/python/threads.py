"""Carry the current run into threads and pools, and see the exceptions that end them."""

import threading
from typing import Any

from otel_agent.capture import state
from otel_agent.capture.scope import (
    NOWHERE,
    THREAD_ATTRIBUTE,
    current_scope,
    scope_variable,
    thread_owner,
)
from otel_agent.integrations.patching import Patches


def _start(original: Any) -> Any:
    def start(self: threading.Thread) -> Any:
        if state.session is not None and (scope := current_scope()) is not NOWHERE:
            vars(self)[THREAD_ATTRIBUTE] = scope
        return original(self)

    return start


def _excepthook(original: Any) -> Any:
    def excepthook(args: Any) -> Any:
        if args.exc_value is not None:
            thread_owner().crashed(args.exc_value)
        return original(args)

    return excepthook


def _submit_job(original: Any) -> Any:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        vars(self)[THREAD_ATTRIBUTE] = current_scope()

    return __init__


def _run_job(original: Any) -> Any:
    def run(self: Any, *args: Any) -> Any:
        # A worker serves many jobs. None may inherit from the one before it.
        owner = thread_owner()
        owner.latest_run = None
        token = scope_variable.set(vars(self).pop(THREAD_ATTRIBUTE, NOWHERE))
        try:
            return original(self, *args)
        finally:
            scope_variable.reset(token)
            if (error := getattr(self.future, "_exception", None)) is not None:
                owner.crashed(error)

    return run


def install(patches: Patches) -> None:
    patches.wrap("threading", "Thread.start", _start)
    patches.wrap("threading", "excepthook", _excepthook)


def install_pools(patches: Patches) -> None:
    patches.wrap("concurrent.futures.thread", "_WorkItem.__init__", _submit_job)
    patches.wrap("concurrent.futures.thread", "_WorkItem.run", _run_job)
