"""The settings that limit a run."""

from otel_agent.settings.definitions import Settings

BUDGETS = ("max_run_tokens", "max_run_cost", "max_rounds", "max_daily_cost")
BREAKERS = ("max_tool_failures", "max_stalled_rounds")
NEAR = 0.8  # the share of a budget at which a run is close to it


def limits_of(settings: Settings) -> dict[str, float]:
    return {
        name: limit for name in BUDGETS + BREAKERS if (limit := getattr(settings, name)) is not None
    }
