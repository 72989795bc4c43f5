"""`otel_agent.check` and `otel_agent.parse_json`. With tracing off they are plain functions."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, overload

from otel_agent.capture import state
from otel_agent.capture.callables import Traced
from otel_agent.diagnosis.repairs import UnreadableJSON, read_json
from otel_agent.records.text import short_name
from otel_agent.safety.shield import shielded

if TYPE_CHECKING:
    from otel_agent.capture.activity import Activity

F = TypeVar("F", bound=Callable[..., Any])


@overload
def check(validator: F, /, *, layer: str | None = None) -> F: ...
@overload
def check(*, layer: str | None = None) -> Callable[[F], F]: ...
def check(validator: Any = None, /, *, layer: str | None = None) -> Any:
    """Wrap a validator, so that its verdict is recorded on the reply that it judges.

    It rejects by raising, or by returning `False` or `(False, reason)`.
    """
    if validator is None:
        return lambda function: check(function, layer=layer)
    if not callable(validator):
        raise TypeError("check takes the validator itself, as in check(validate)(reply)")

    @shielded
    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Activity | None":
        if state.setup is None:
            return None
        from otel_agent.capture.checks import begin_check

        named = None if layer is None else short_name(layer, 80)
        return begin_check(_name(validator), named, (*args, *kwargs.values()))

    return Traced(validator, begin)


def _name(validator: Any) -> str:
    validator = getattr(validator, "func", validator)  # a partial
    name = getattr(validator, "__name__", type(validator).__name__)
    owner = getattr(validator, "__self__", None)
    return short_name(f"{owner.__name__}.{name}" if isinstance(owner, type) else name, 80)


def parse_json(text: str | bytes | None, schema: Any = None) -> Any:
    """Like `json.loads`, but it accepts a model's slips where they can mean only one thing.

    With `schema`, a JSON Schema or a Pydantic model, it also decodes arrays and objects that were
    sent as strings. It raises a `json.JSONDecodeError` whose message can go back to the model.
    """
    if not isinstance(text, str | bytes | None):
        raise TypeError(f"parse_json takes a reply's text, not {type(text).__name__}")
    if hasattr(schema, "model_json_schema"):
        schema = _schema_of(schema)
    elif not isinstance(schema, dict | None):
        raise TypeError("schema must be a JSON Schema as a dict, or a Pydantic model")
    text = text.decode() if isinstance(text, bytes) else text or ""
    try:
        value, repairs = read_json(text, schema)
    except UnreadableJSON as error:
        _note(text, (), error)
        raise
    _note(text, repairs, None)
    return value


@lru_cache(maxsize=128)
def _schema_of(model: Any) -> Any:
    return model.model_json_schema()


@shielded
def _note(text: str, repairs: tuple[str, ...], error: Exception | None) -> None:
    if state.setup is not None:
        from otel_agent.capture.checks import note_parse

        note_parse(text, repairs, error)
