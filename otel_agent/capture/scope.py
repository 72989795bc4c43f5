"""The run, tool and latest call that the program's code is inside of right now."""

import threading
from contextvars import ContextVar, Token
from typing import Any

from opentelemetry import context as otel_context

from otel_agent.assembly.tracked import Scope

NOWHERE = Scope()
# A thread starts with no context variables, so it takes its scope along as an attribute.
THREAD_ATTRIBUTE = "_otel_agent_scope"
scope_variable: ContextVar[Scope | None] = ContextVar("otel_agent_scope", default=None)


def current_scope() -> Scope:
    scope = scope_variable.get() or getattr(threading.current_thread(), THREAD_ATTRIBUTE, NOWHERE)
    if scope.tool is not None and scope.tool.ended:
        scope = scope._replace(tool=None)
    run = scope.run
    if run is None or not run.closed:
        return scope
    # A task or thread can outlive the run that started it.
    while run is not None and run.closed:
        run = run.parent
    return Scope(run, None, scope.latest_call)


def detach(token: Any) -> None:
    """OpenTelemetry's own `detach` would swallow the exception of a signal handler."""
    if type(token) is Token:
        token.var.reset(token)
    else:
        otel_context.detach(token)
