"""What a guard raises in place of a model call."""


class GuardError(Exception):
    """`setting` names the limit that was reached; `value` is what the run had come to."""

    def __init__(self, message: str, setting: str = "", limit: float = 0, value: float = 0) -> None:
        super().__init__(message)
        self.setting = setting
        self.limit = limit
        self.value = value


class BudgetExceeded(GuardError):
    """A budget of tokens, cost or rounds is used up."""

    __module__ = "otel_agent"


class CircuitOpen(GuardError):
    """Tools keep failing, or the rounds change nothing."""

    __module__ = "otel_agent"
