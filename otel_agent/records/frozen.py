"""The decorator for records that are never changed."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """Mypy refuses any assignment to a field, but Python does not check.

    That check makes a record several times slower to build, and each model call builds several.
    """
    return dataclass(slots=True, unsafe_hash=True)(cls)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def frozen_with_keywords(cls: type[T]) -> type[T]:
    return dataclass(slots=True, unsafe_hash=True, kw_only=True)(cls)
