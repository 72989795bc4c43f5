"""The entry point that `opentelemetry-instrument` loads."""

import logging
from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_agent.capture import state
from otel_agent.integrations import libraries
from otel_agent.integrations.python import process
from otel_agent.safety.shield import logger, shielded
from otel_agent.settings.loading import load_settings


class AgentInstrumentor(BaseInstrumentor):  # type: ignore[misc,unused-ignore]
    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    # An error here would also stop every instrumentor that loads after us.
    @shielded
    def _instrument(self, **given: Any) -> None:
        settings, mistakes = load_settings()
        for mistake in mistakes:
            level = logging.ERROR if mistake.guard else logging.WARNING
            logger.log(level, "otel_agent: %s", mistake)
        providers = ("tracer_provider", "meter_provider", "logger_provider")
        state.turn_on(state.Setup(settings, *map(given.get, providers)))
        libraries.install_all()

    @shielded
    def _uninstrument(self, **_: Any) -> None:
        setup = state.setup
        state.turn_off()
        libraries.remove_all()
        process.remove_handler()
        if setup is not None and setup.settings.tools:
            from otel_agent.integrations import registries

            registries.unpatch(setup.settings.tools)
