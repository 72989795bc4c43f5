"""Limits on a run. They act before the next model call is sent."""

import pkgutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from otel_agent.assembly.limits import Progress, Reading
from otel_agent.policies.daily_spend import spend_today
from otel_agent.records.guard_errors import BudgetExceeded, CircuitOpen, GuardError
from otel_agent.records.steps import LimitReached, ModelStep, ToolStep
from otel_agent.safety.shield import logger, warn_once
from otel_agent.settings.definitions import variable
from otel_agent.settings.limits import BREAKERS, BUDGETS, NEAR

if TYPE_CHECKING:
    from otel_agent.assembly.runs import Run
    from otel_agent.capture.calls import ModelCall

LAST_ROUND_NOTICE = (
    "This task has reached a limit and ends with your next reply. Do not call any tool. "
    "Explain what is done, what is not done, and what should be tried next."
)
_WORDS = {
    "max_run_tokens": "this run has used {value:,.0f} tokens",
    "max_run_cost": "this run has cost {value:.4g} {currency}",
    "max_rounds": "this run has made {value:.0f} model calls",
    "max_daily_cost": "today's calls have cost {value:.4g} {currency}",
    "max_tool_failures": "{value:.0f} tool calls in a row have failed",
    "max_stalled_rounds": "{value:.0f} rounds in a row have changed nothing",
}


class Guard:
    """The limits of one run. Used under the session's lock."""

    def __init__(self, run: "Run", limits: dict[str, float]) -> None:
        self.run = run
        self.progress = Progress(limits)
        self.enforces = run.settings.guard_mode == "stop"
        self.stop: Reading | None = None  # once set, it stays
        self.had_last_round = False
        run.ledger.limits = limits

    def add(self, step: ModelStep | ToolStep) -> None:
        run, cost = self.run, step.cost
        self.progress.add(step)
        for guard in self.with_those_above():
            if guard is not self:
                guard.progress.spend(step)
            guard.note_if_near()
        limits = self.progress.limits
        if cost is not None and cost.amount and "max_daily_cost" in limits:
            run.session.after(spend_today, run.settings, cost.amount)
        if cost is not None and cost.amount is None and isinstance(step, ModelStep):
            for name in limits.keys() & {"max_run_cost", "max_daily_cost"}:
                warn_once(
                    f"{name} {step.model}",
                    f"{variable(name)} cannot hold: the model {step.model!r} has no price. Give "
                    "it one in the config file, or set OTEL_AGENT_MAX_RUN_TOKENS.",
                )

    def with_those_above(self) -> Iterator["Guard"]:
        run: Run | None = self.run
        while run is not None:
            if run.guard is not None and not run.closed:
                yield run.guard
            run = run.parent

    def note_if_near(self) -> None:
        run = self.run
        if run.ledger.near_budget or (reading := self.progress.reached(BUDGETS, NEAR)) is None:
            return
        run.ledger.near_budget = True
        # A sub-agent that inherits its budget would only repeat its parent's warning.
        callback = run.settings.on_near_budget
        if callback is not None and not (run.parent and run.parent.settings is run.settings):
            run.session.after(_call_back, callback, reading)

    def check(self, names: tuple[str, ...]) -> Reading | None:
        """What stops this run, if anything does."""
        self.note_if_near()
        for reading in self.progress.readings(names):
            if self.stop is None and reading.reaches():
                self.trip(reading, enforced=self.enforces)
        return self.stop

    def trip(self, reading: Reading, *, enforced: bool) -> None:
        ledger = self.run.ledger
        if self.stop is None and (
            enforced or all(t.setting != reading.setting for t in ledger.trips)
        ):
            ledger.trips.append(LimitReached(*reading, enforced, self.progress.last_seq))
            if enforced:
                self.stop = reading
            else:
                message = f"{self.error(reading)} In warn mode it goes on."
                warn_once(f"warn {reading.setting}", message)

    def error(self, reading: Reading) -> GuardError:
        used = _WORDS[reading.setting].format(
            value=reading.value, currency=self.run.ledger.currency
        )
        setting = variable(reading.setting)
        kind = BudgetExceeded if reading.setting in BUDGETS else CircuitOpen
        message = f"{self.run.agent}: {used}, and {setting} is {reading.limit:.10g}."
        return kind(message, setting, reading.limit, reading.value)


def _call_back(callback: str | Callable[..., Any], reading: Reading) -> None:
    try:
        function = pkgutil.resolve_name(callback) if isinstance(callback, str) else callback
        function(variable(reading.setting), reading.value, reading.limit)
    except Exception as error:
        logger.error("otel_agent: the on_near_budget callback failed (%s)", type(error).__name__)


def admit(call: "ModelCall", guard: Guard, spent_today: float) -> None:
    """Raise a guard's error, or let the call go, perhaps with a softer landing."""
    settings = guard.run.settings
    guards = list(guard.with_those_above())
    guard.progress.end_round()
    stop = None
    for each in reversed(guards):
        each.progress.used["max_daily_cost"] = spent_today
        if stop is None:
            stop = each.check(BUDGETS + BREAKERS if each is guard else BUDGETS)
        else:
            each.trip(stop, enforced=True)

    editor = call.editor
    if stop is not None:
        # A run that has done nothing has nothing to explain, and each such call would cost more.
        explains = (
            settings.last_round and guard.run.ledger.totals.rounds and not guard.had_last_round
        )
        if editor is None or not explains:
            raise guard.error(stop)
        guard.had_last_round = True
        call.edit(editor.as_last_round(call.body, LAST_ROUND_NOTICE), "last_round")
    near = any(each.enforces and each.run.ledger.near_budget for each in guards)
    if near and editor is not None and settings.fallback_model not in (None, call.request.model):
        call.request.model = settings.fallback_model
        call.edit(editor.with_model(call.body, str(settings.fallback_model)), "fallback_model")
    for each in guards:
        each.progress.used["max_rounds"] += 1  # now, so that calls side by side cannot overshoot
