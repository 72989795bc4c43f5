"""What `instrument` was given."""

from collections.abc import Callable
from typing import Any, NamedTuple

from otel_agent.settings.definitions import Settings


class Setup(NamedTuple):
    settings: Settings
    tracer_provider: Any = None
    meter_provider: Any = None
    logger_provider: Any = None
    # Given the session, it returns the sinks that the policies need.
    policy_sinks: Callable[[Any], list[Any]] | None = None
