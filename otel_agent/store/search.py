"""Find runs: by what the user typed, or by filters."""

import sqlite3
from dataclasses import dataclass
from typing import Any, Literal

from otel_agent.records.spend import Spend
from otel_agent.store.database import StoreError

Order = Literal["time", "cost", "tokens", "duration", "waste"]
_ORDERS: dict[Order, str] = {
    "time": "start_ns",
    "cost": "total_cost",
    "tokens": "total_tokens",
    "duration": "end_ns - start_ns",
    "waste": "wasted_cost",
}
# A child whose parent was never stored, or has been pruned, counts as outermost.
_OUTERMOST = "NOT EXISTS (SELECT 1 FROM runs AS above WHERE above.id = runs.parent_id)"
_MATCHES_SHOWN = 5


def spend_sums(table: str) -> str:
    counts = ("unpriced", "estimated", "assumed", "maybe_billed")
    return ", ".join([f"sum({table}.cost)", *(f"total({table}.{name})" for name in counts)])


def spend_from(currency: str, values: Any) -> Spend:
    """Make a `Spend` from the five columns that `spend_sums` selects."""
    return Spend(currency, values[0], *map(int, values[1:5]))


@dataclass(frozen=True, slots=True)
class Selection:
    """Runs that began in a period and match every filter given."""

    since_ns: int | None = None
    until_ns: int | None = None
    agent: str | None = None
    task_id: str | None = None
    session: str | None = None
    config_version: str | None = None
    model: str | None = None
    outcomes: tuple[str, ...] = ()
    finding: str | None = None
    currency: str | None = None
    replays: bool = False  # replays instead of real runs

    def sql(self) -> tuple[str, list[Any]]:
        """A condition on the table `runs`, and its parameters."""
        tests = {
            "replay = ?": self.replays,
            "start_ns >= ?": self.since_ns,
            "start_ns < ?": self.until_ns,
            "agent = ? COLLATE NOCASE": self.agent,
            "task_id = ?": self.task_id,
            "session = ?": self.session,
            "config_version = ?": self.config_version,
            "currency = ?": self.currency,
            "EXISTS (SELECT 1 FROM run_findings WHERE run = number AND kind = ?)": self.finding,
            "EXISTS (SELECT 1 FROM run_spend WHERE run = number"
            " AND lower(?) IN (lower(requested), lower(answered)))": self.model,
        }
        given = {test: value for test, value in tests.items() if value is not None}
        where = " AND ".join(given)
        if self.outcomes:
            where += f" AND outcome IN ({', '.join('?' * len(self.outcomes))})"
        return where, [*given.values(), *self.outcomes]


@dataclass(frozen=True, slots=True)
class ListedRun:
    """A row of `otel-agent runs`. Its counts and costs include the runs inside it."""

    id: str
    parent_id: str | None
    agent: str
    task_id: str | None
    session: str | None
    config_version: str | None
    trace_id: str | None
    start_ns: int
    end_ns: int
    outcome: str
    still_open: bool
    root_cause: str | None
    model: str | None
    findings: tuple[str, ...]
    child_runs: int
    rounds: int
    tool_calls: int
    retries: int
    input_tokens: int | None
    output_tokens: int | None
    wasted_cost: float
    spend: Spend


def _listed_where(selection: Selection, children: bool) -> tuple[str, list[Any]]:
    where, values = selection.sql()
    return (where if children else f"{where} AND (parent_id IS NULL OR {_OUTERMOST})"), values


def has_runs(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM runs").fetchone() is not None


def oldest_start_ns(db: sqlite3.Connection) -> int:
    """When the oldest run that is not a replay began. There must be one."""
    query = "SELECT start_ns FROM runs WHERE NOT replay ORDER BY start_ns LIMIT 1"
    return int(db.execute(query).fetchone()[0])


def count_runs(db: sqlite3.Connection, selection: Selection, *, children: bool) -> int:
    where, values = _listed_where(selection, children)
    return int(db.execute(f"SELECT count(*) FROM runs WHERE {where}", values).fetchone()[0])


def list_runs(
    db: sqlite3.Connection, selection: Selection, order: Order, limit: int, *, children: bool
) -> list[ListedRun]:
    """List runs in descending order. A limit of 0 lists all."""
    where, values = _listed_where(selection, children)
    rows = db.execute(
        "SELECT id, parent_id, agent, task_id, session, config_version, trace_id, start_ns, end_ns,"
        " outcome, still_open, root_cause, model, currency, number FROM runs"
        f" WHERE {where} ORDER BY {_ORDERS[order]} DESC, number DESC LIMIT ?",
        [*values, limit or -1],
    ).fetchall()
    listed = []
    for *facts, currency, number in rows:
        facts[10] = bool(facts[10])
        kinds = db.execute("SELECT DISTINCT kind FROM run_findings WHERE run = ?", (number,))
        sums = db.execute(
            "WITH RECURSIVE family (id) AS (VALUES (?)"
            " UNION SELECT runs.id FROM runs JOIN family ON parent_id = family.id)"
            " SELECT count(*) - 1, sum(rounds), sum(tool_calls), sum(retries), sum(input_tokens),"
            f" sum(output_tokens), sum(wasted_cost), {spend_sums('runs')}"
            " FROM family CROSS JOIN runs USING (id)",
            facts[:1],
        ).fetchone()
        facts += [tuple(kind for (kind,) in kinds), *sums[:7], spend_from(currency, sums[7:])]
        listed.append(ListedRun(*facts))
    return listed


def find_run(db: sqlite3.Connection, typed: str | None) -> str:
    """The id of the one run that `typed` names; with none, of the latest that is not a replay.

    It may be a run's id, the start of one, or a trace id. Raises `StoreError` otherwise.
    """
    word = (typed or "").strip().lower()
    if not word:
        latest = list_runs(db, Selection(), "time", 1, children=False)
        if not latest:
            raise StoreError("no runs are stored yet; record one: otel-agent run python agent.py")
        return latest[0].id
    columns = "SELECT id, outcome, agent FROM runs"
    matches = db.execute(
        f"{columns} WHERE id >= ?1 AND id < ?1 || 'g' LIMIT {_MATCHES_SHOWN + 1}", (word,)
    ).fetchall()
    if not matches and len(word) == 32:
        matches = db.execute(
            f"{columns} WHERE trace_id = ? AND {_OUTERMOST} LIMIT {_MATCHES_SHOWN + 1}", (word,)
        ).fetchall()
    if len(matches) == 1:
        return str(matches[0][0])
    if not matches:
        raise StoreError(f"no stored run has the id {typed!r}; list them with: otel-agent runs")
    lines = [f"  {run}  {outcome}  {agent!r}" for run, outcome, agent in matches[:_MATCHES_SHOWN]]
    more = ["  and more"] * (len(matches) > _MATCHES_SHOWN)
    ask = f"{typed!r} matches several runs; give more of the id of one:"
    raise StoreError("\n".join([ask, *lines, *more]))


def unpriced_models(db: sqlite3.Connection) -> dict[str, int]:
    """Each model that has stored calls with no price, and how many; the most called first."""
    rows = db.execute(
        "SELECT coalesce(answered, requested, 'unknown'), sum(s.unpriced)"
        " FROM runs CROSS JOIN run_spend AS s ON run = number"
        " WHERE runs.unpriced AND s.unpriced AND operation IS NOT NULL AND NOT replay"
        " GROUP BY 1 ORDER BY 2 DESC"
    )
    return dict(rows.fetchall())
