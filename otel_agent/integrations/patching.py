"""Replace attributes of other libraries, and put them back."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from wrapt import CallableObjectProxy

from otel_agent.safety.shield import warn_once

Wrap = Callable[[Any], Any]


class Hook(NamedTuple):
    library: str  # the name that pip knows
    after: str  # the module whose import sets it off
    name: str  # `module` or `module:function` under `integrations`; the function takes `Patches`


class _BindsFirstArgument(CallableObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    """Lets our wrappers call another library's method wrapper as `original(self, ...)`.

    A wrapt wrapper learns its instance only by being bound to it, as Python does on lookup.
    """

    def __call__(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__.__get__(instance, type(instance))(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


class Patches:
    """One library's patches. A wrapper that cannot be removed goes inert when we are off."""

    def __init__(self, library: str) -> None:
        self.library = library
        self.missing: list[str] = []
        self._undo: list[tuple[Any, str, Any, Any]] = []

    def wrap(self, module: str, path: str, make: Wrap, *, optional: bool = False) -> bool:
        """Replace `module.path` with `make(original)`. The module must be imported already."""
        owner: Any = sys.modules.get(module)
        *outer, name = path.split(".")
        for part in outer:
            owner = getattr(owner, part, None)
        original = getattr(owner, "__dict__", {}).get(name)
        if original is None:
            if not optional:
                self.report_missing(f"{module}.{path}")
            return False
        needs_binding = isinstance(owner, type) and type(original) is not FunctionType
        below = _BindsFirstArgument(original) if needs_binding else original
        wrapper = update_wrapper(make(below), original)
        setattr(owner, name, wrapper)
        self._undo.append((owner, name, original, wrapper))
        return True

    def report_missing(self, what: str) -> None:
        self.missing.append(what)
        warn_once(
            f"hook {self.library}",
            f"cannot hook {self.library} {installed_version(self.library)}: it has no {what}. "
            "Its telemetry is incomplete; all else works. `otel-agent doctor` has details.",
        )

    def undo(self) -> None:
        while self._undo:
            owner, name, original, wrapper = self._undo.pop()
            if vars(owner).get(name) is wrapper:  # else someone has wrapped ours
                setattr(owner, name, original)


def installed_version(library: str) -> str | None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(library)
    except PackageNotFoundError:
        return None
