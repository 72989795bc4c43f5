"""What a tool's function takes, as far as its signature says for certain."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

_PLAIN_ANNOTATION = re.compile(
    r"(?:<class '|typing\.)?(str|int|float|bool|list|dict)(?:'>|\[[\w., ]*\])?", re.IGNORECASE
)
_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


class Signature(NamedTuple):
    types: dict[str, str | None]  # each parameter, with its JSON type where that is plain
    required: tuple[str, ...]
    takes_others: bool  # it may accept names that are not in `types`


_known: WeakKeyDictionary[Any, Signature | None] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Signature | None:
    key = getattr(function, "__func__", function)  # A bound method is a new object each time.
    with suppress(KeyError, TypeError):
        return _known[key]
    found = _read(function)
    with suppress(TypeError):  # not every callable can be hashed or weakly referenced
        _known[key] = found
    return found


def _read(function: Callable[..., Any]) -> Signature | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError, NameError):
        return None
    types: dict[str, str | None] = {}
    required = []
    takes_others = False
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            takes_others = True
            continue
        annotation = str(parameter.annotation)
        plain = _PLAIN_ANNOTATION.fullmatch(annotation)
        types[parameter.name] = _JSON_TYPES[plain[1].lower()] if plain else None
        # These can carry an alias, a default, or a mark that a framework supplies the value.
        if "Annotated[" in annotation or type(parameter.default).__name__ == "FieldInfo":
            takes_others = True
        elif parameter.default is parameter.empty and parameter.name not in ("self", "cls"):
            required.append(parameter.name)
    return Signature(types, tuple(required), takes_others)
