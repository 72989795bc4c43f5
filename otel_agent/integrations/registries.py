"""Patch the dicts and lists of tools that OTEL_AGENT_TOOLS names.

They are looked at before each model call: `__main__` is never done importing, and programs add
tools as they go.
"""

import sys
from collections.abc import Callable, MutableMapping
from typing import Any

from otel_agent.capture.callables import Traced
from otel_agent.capture.functions import as_tool
from otel_agent.safety.shield import shielded, warn_once

Registries = tuple[tuple[str, str], ...]
_FUNCTION_KEYS = ("function", "func", "fn", "handler", "callable", "run")
_Replace = Callable[[Any, str | None], Any]


def _find(module: str, path: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found


def _visit(registry: Any, replace: _Replace) -> bool:
    """Whether it is a registry: one that holds a function, or nothing yet."""
    entries: list[tuple[Any, Any]]
    if isinstance(registry, MutableMapping):
        entries = list(registry.items())
    elif isinstance(registry, list):
        entries = list(enumerate(registry))
    else:
        return False
    found = False
    for key, entry in entries:
        holder: Any = registry
        name = key if isinstance(key, str) else None
        if isinstance(entry, dict):  # {"name": ..., "function": ..., "schema": ...}
            holder, name = entry, name or entry.get("name")
            key = next((each for each in _FUNCTION_KEYS if callable(entry.get(each))), None)
            entry = entry.get(key)
        if callable(entry) and not isinstance(entry, type):
            found = True
            if (new := replace(entry, name)) is not entry:
                holder[key] = new
    return found or not entries


def _is_ours(function: Any) -> bool:
    return type(function) is Traced and hasattr(function, "_self_in_registry")


def _wrap(function: Any, name: str | None) -> Any:
    if _is_ours(function):
        return function
    traced = as_tool(function, name, layer="registry")
    traced._self_in_registry = True
    return traced


def _unwrap(function: Any, _: str | None) -> Any:
    return function.__wrapped__ if _is_ours(function) else function


@shielded
def patch(registries: Registries) -> None:
    for module, path in registries:
        if _visit(registry := _find(module, path), _wrap):
            continue
        problem = (
            "no such name is loaded at a model call; check it, and write __main__ for the script "
            "itself"
            if registry is None
            else f"this {type(registry).__name__} is not a dict or list of functions; name one "
            "that is, or mark the functions with @otel_agent.tool"
        )
        warn_once(
            f"registry {module}:{path}",
            f"OTEL_AGENT_TOOLS = '{module}:{path}': {problem}. Until then, its tools are inferred "
            "from the messages.",
        )


@shielded
def unpatch(registries: Registries) -> None:
    for module, path in registries:
        _visit(_find(module, path), _unwrap)
