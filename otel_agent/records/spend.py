"""A sum of money, with all that makes it less than exact."""

from collections.abc import Iterable
from dataclasses import dataclass

from otel_agent.records.steps import RunRecord


@dataclass(frozen=True, slots=True)
class Spend:
    currency: str
    cost: float | None = None
    # Counts of model calls.
    unpriced: int = 0
    estimated: int = 0
    assumed: int = 0
    maybe_billed: int = 0  # attempts that reached the server and gave no usage

    @property
    def partial(self) -> bool:
        return bool(self.unpriced or self.maybe_billed)

    def __add__(self, other: "Spend") -> "Spend":
        if other.currency != self.currency:
            raise ValueError(f"cannot add {other.currency} to {self.currency}")
        return Spend(
            self.currency,
            self.cost if other.cost is None else (self.cost or 0.0) + other.cost,
            self.unpriced + other.unpriced,
            self.estimated + other.estimated,
            self.assumed + other.assumed,
            self.maybe_billed + other.maybe_billed,
        )

    def part(self, cost: float | None) -> "Spend":
        """Another figure that rests on the same calls, and so shares their doubts."""
        doubts = self.unpriced, self.estimated, self.assumed, self.maybe_billed
        return Spend(self.currency, None if self.cost is None else cost, *doubts)


def own_spend(record: RunRecord) -> Spend:
    """Without child runs."""
    totals = record.totals
    return Spend(
        record.currency,
        totals.cost,
        totals.unpriced_calls,
        totals.estimated_calls,
        sum(step.cost is not None and step.cost.source == "assumed" for step in record.steps),
        totals.maybe_billed_attempts,
    )


def by_currency(spends: Iterable[Spend]) -> list[Spend]:
    sums: dict[str, Spend] = {}
    for spend in spends:
        sums[spend.currency] = sums.get(spend.currency, Spend(spend.currency)) + spend
    return list(sums.values())
