"""The geometry of a stacked column chart, in percent of its box."""

from collections.abc import Callable, Sequence
from math import floor, log10
from typing import NamedTuple

_MIN_SLOTS = 12  # This keeps a chart with few columns from having very wide ones.


class Block(NamedTuple):
    series: int
    top: float
    height: float


class Column(NamedTuple):
    left: float
    width: float
    tip: str
    blocks: list[Block]


class Chart(NamedTuple):
    series: Sequence[str]
    columns: list[Column]
    y_ticks: list[tuple[float, str]]  # from the top
    x_ticks: list[tuple[float, str]]
    limit: tuple[float, str] | None


class ColumnData(NamedTuple):
    label: str
    tip: str
    values: Sequence[float]


def stacked_chart(
    series: Sequence[str],
    stacks: Sequence[ColumnData],
    show: Callable[[float], str],
    *,
    x_labels: int,
    limit: tuple[float, str] | None = None,
) -> Chart | None:
    """Return None if every value is zero. `limit` is drawn only if a column comes near it."""
    tallest = max((sum(stack.values) for stack in stacks), default=0)
    if tallest <= 0:
        return None
    limit = limit if limit and limit[0] <= 2 * tallest else None
    tallest = max(tallest, limit[0] if limit else 0)
    unit = 10.0 ** floor(log10(tallest / 4))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 4.5 >= tallest)
    top = tallest * 1.06
    slot = 100 / max(len(stacks), _MIN_SLOTS)
    columns = []
    for index, stack in enumerate(stacks):
        blocks, level = [], 100.0
        for number, value in enumerate(stack.values):
            if value > 0:
                level -= (height := 100 * value / top)
                blocks.append(Block(number, level, height))
        columns.append(Column(slot * (index + 0.12), slot * 0.76, stack.tip, blocks))
    every = -(-max(len(stacks), _MIN_SLOTS) // x_labels)
    return Chart(
        series,
        columns,
        [(100 - 100 * n * step / top, show(n * step)) for n in range(1, int(top / step) + 1)],
        [(slot * (n + 0.5), stacks[n].label) for n in range(0, len(stacks), every)],
        limit and (100 - 100 * limit[0] / top, limit[1]),
    )
