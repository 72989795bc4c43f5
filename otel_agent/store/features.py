"""What was true of each run before it went wrong, for `report --why`.

Error codes, flags, retries, failed tools, cost and duration would only restate a failure. So would
the provider's token counts and the name of the model that answered, which a failed call lacks.
"""

import sqlite3
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from otel_agent.store.search import Selection

MAX_RUNS = 50_000  # Only the latest runs are analysed.
MAX_TOOLS = 30  # Only the most used tools become features.

# A failure ends a run early, so a small value of a feature that "grows" is an effect, not a cause.
Shape = Literal["category", "number", "grows"]


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    shape: Shape
    words: str  # has {} where the value or the bound goes
    values: list[Any]


_COLUMNS: tuple[tuple[str, str, Shape, str], ...] = (
    ("model", "model", "category", "model `{}`"),
    ("config_version", "config_version", "category", "config version `{}`"),
    ("agent", "agent", "category", "agent `{}`"),
    ("system_prompt", "system_hash", "category", "system prompt `{}`"),
    ("tool_schemas", "tools_hash", "category", "tool schemas `{}`"),
    ("input_size", "opening_tokens", "number", "{} tokens in the first request"),
    ("largest_input", "largest_tokens", "grows", "{} tokens in the largest request"),
    ("rounds", "sound_rounds", "grows", "{} rounds"),
)


def features(db: sqlite3.Connection, selection: Selection) -> tuple[list[bool], list[Feature]]:
    """Whether each run failed, and its features. Stopped and unfinished runs are left out."""
    where, values = selection.sql()
    rows = db.execute(
        f"SELECT number, start_ns, outcome = 'failed', {', '.join(c[1] for c in _COLUMNS)}"
        f" FROM runs CROSS JOIN run_context ON run = number WHERE {where}"
        f" AND outcome IN ('ok', 'degraded', 'failed') ORDER BY start_ns DESC LIMIT {MAX_RUNS}",
        values,
    ).fetchall()
    if not rows:
        return [], []
    numbers, starts, failed, *columns = map(list, zip(*rows, strict=True))
    found = [
        Feature(name, shape, words, column)
        for (name, _, shape, words), column in zip(_COLUMNS, columns, strict=True)
    ]
    found.append(
        Feature("concurrency", "grows", "{} other runs under way", _concurrent_runs(db, starts))
    )
    return failed, found + _result_sizes(db, numbers)


def _concurrent_runs(db: sqlite3.Connection, starts: list[int]) -> list[int]:
    """How many other runs were going as each one began, including those that are filtered out."""
    spans = db.execute("SELECT start_ns, end_ns FROM runs WHERE NOT replay AND rounds").fetchall()
    begun, ended = sorted(span[0] for span in spans), sorted(span[1] for span in spans)
    return [max(bisect_left(begun, at) - bisect_right(ended, at), 0) for at in starts]


def _result_sizes(db: sqlite3.Connection, numbers: list[int]) -> list[Feature]:
    wanted = set(numbers)
    sizes: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for number, tool, tokens in db.execute(
        "SELECT run, tool, largest_result FROM run_tools WHERE run BETWEEN ? AND ?"
        " AND largest_result",
        (min(numbers), max(numbers)),
    ):
        if number in wanted:
            sizes[tool][number] = tokens
    most_used = sorted(sizes, key=lambda tool: -len(sizes[tool]))[:MAX_TOOLS]
    return [
        Feature(
            f"result_size:{tool}",
            "grows",
            f"{{}} tokens from `{tool}`",
            [sizes[tool].get(number, 0) for number in numbers],
        )
        for tool in most_used
    ]
