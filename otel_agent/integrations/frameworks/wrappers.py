"""Put a framework's function inside a run or a tool, whatever kind of function it is."""

import inspect
from collections.abc import Callable
from typing import Any

from otel_agent.capture import state
from otel_agent.capture.activity import Activity
from otel_agent.capture.callables import Traced
from otel_agent.capture.tools import note_caught
from otel_agent.integrations.patching import Wrap
from otel_agent.records.text import short_name
from otel_agent.safety.shield import shielded

Begin = Callable[..., Activity | None]


def _as_it_is(value: Any) -> Any:
    return value


def around(
    begin: Begin,
    read: Callable[[Any], object] = _as_it_is,
    blame: Callable[[BaseException], BaseException] = _as_it_is,
) -> Wrap:
    """`begin` takes the function's arguments, `read` its result, and `blame` its exception."""
    safe_begin, safe_read, safe_blame = shielded(begin), shielded(read), shielded(blame)

    def start(args: Any, kwargs: Any) -> Activity | None:
        return safe_begin(*args, **kwargs) if state.setup is not None else None

    def make(original: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if (activity := start(args, kwargs)) is None:
                return original(*args, **kwargs)
            try:
                with activity:
                    result = original(*args, **kwargs)
            except BaseException as error:
                activity.finish(None, safe_blame(error) or error)
                raise
            activity.finish(safe_read(result))
            return result

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if (activity := start(args, kwargs)) is None:
                return await original(*args, **kwargs)
            try:
                with activity:
                    result = await original(*args, **kwargs)
            except BaseException as error:
                activity.finish(None, safe_blame(error) or error)
                raise
            activity.finish(safe_read(result))
            return result

        inner = inspect.unwrap(original)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            return Traced(original, start)
        return call_async if inspect.iscoroutinefunction(inner) else call

    return make


def noting_error(original: Any) -> Any:
    """For the function that turns a tool's exception, one of its arguments, into text."""

    def note(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, BaseException):
                note_caught(value)
        return original(*args, **kwargs)

    return note


def cause_of(*wrappers: str) -> Callable[[BaseException], BaseException]:
    """The tool's own exception, where the framework has wrapped it in a class of these names."""

    def blame(error: BaseException) -> BaseException:
        wrapped = type(error).__name__ in wrappers
        return (error.__cause__ or error.__context__ or error) if wrapped else error

    return blame


def label(value: object) -> str | None:
    return None if value is None else short_name(value)
