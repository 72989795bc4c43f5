"""`otel-agent runs`."""

from contextlib import nullcontext
from dataclasses import fields
from typing import Any, get_args

import click
from rich.text import Text

from otel_agent.cli.options import (
    checked_settings,
    chosen_store,
    export_options,
    filter_options,
    one_format,
    store_option,
)
from otel_agent.cli.reading import reading, store_words
from otel_agent.cli.views.exports import (
    flat,
    print_csv,
    print_json,
    spend_fields,
)
from otel_agent.cli.views.summary import SHORT_ID
from otel_agent.cli.views.terminal import OUTCOME_STYLES, Terminal, progress
from otel_agent.diagnosis.wording import count
from otel_agent.records.names import FindingKind, Outcome
from otel_agent.records.spend import Spend
from otel_agent.reports import figures
from otel_agent.store.search import ListedRun, Order, Selection, count_runs, list_runs

_WIDTH_FOR_ALL_COLUMNS = 100
_ROWS_WITHOUT_PROGRESS = 5_000
_TIMES = {"start_ns": "start", "end_ns": "end"}


def _one_of(names: Any) -> Any:
    return click.Choice(get_args(names), case_sensitive=False)


@click.command("runs")
@store_option
@filter_options
@click.option("--outcome", "outcomes", multiple=True, type=_one_of(Outcome), help="May repeat.")
@click.option("--finding", metavar="KIND", type=_one_of(FindingKind), help="Only runs with it.")
@click.option("--children", is_flag=True, help="List sub-agents' runs on their own lines too.")
@click.option("--replays", is_flag=True, help="List replays instead of real runs.")
@click.option("--sort", type=_one_of(Order), default="time", help="The greatest comes first.")
@click.option("-n", "--limit", type=click.IntRange(0, 10**9), default=20, help="0 lists all.")
@export_options
def command(
    store: str | None,
    children: bool,
    sort: Order,
    limit: int,
    as_json: bool,
    as_csv: bool,
    **filters: Any,
) -> None:
    """List stored runs, the latest first."""
    one_format(as_json, as_csv)
    selection = Selection(**filters)
    # These filters often match only a sub-agent, so they imply --children.
    children = children or bool(selection.agent or selection.finding or selection.model)
    waiting = nullcontext() if 0 < limit <= _ROWS_WITHOUT_PROGRESS else progress("Reading runs")
    with reading(chosen_store(store, checked_settings())) as db, waiting:
        runs = list_runs(db, selection, sort, limit, children=children)
        total = count_runs(db, selection, children=children) if len(runs) == limit else len(runs)
    if not (as_json or as_csv):
        _print_list(runs, total, store_words(store))
        return
    if as_json:
        print_json([_exported(run) for run in runs])
    else:
        names = [_TIMES.get(field.name, field.name) for field in fields(ListedRun)]
        print_csv(map(_exported, runs), [*names[:-1], *spend_fields(Spend(""))])
    if total > len(runs):
        click.echo(f"{len(runs):,} of {total:,} runs; --limit 0 gives all.", err=True)


def _exported(run: ListedRun) -> dict[str, Any]:
    return {
        _TIMES.get(name, name): figures.iso_time(value) if name in _TIMES else value
        for name, value in flat(run).items()
    }


def _print_list(runs: list[ListedRun], total: int, store: str) -> None:
    terminal = Terminal()
    if not runs:
        terminal.say("No stored run matches. Loosen the filters, or leave them out.")
        return
    head = ["run", "began", "agent", "outcome", "time", "calls", "tokens", "cost", "cause"]
    align = "lltlrrrrl"
    shown = [0, 1, 2, 3, 7, 8] if terminal.width < _WIDTH_FOR_ALL_COLUMNS else range(len(head))
    rows = [_row(run) for run in runs]
    terminal.columns(
        [head[index] for index in shown],
        "".join(align[index] for index in shown),
        ([row[index] for index in shown] for row in rows),
        indent=0,
    )
    terminal.console.print()
    for line in figures.legend(figures.marked_cost(run.spend) for run in runs):
        terminal.say(line, "dim")
    if any(run.parent_id for run in runs):
        terminal.say("> a sub-agent's run, whose figures are also in its parent's", "dim")
    listed = f"{len(runs):,} of {total:,} runs" if total > len(runs) else count(total, "run")
    terminal.hint(f"{listed}. For one of them: otel-agent explain{store} RUN")


def _row(run: ListedRun) -> list[str | Text]:
    outcome = "open" if run.still_open else run.outcome
    known = [n for n in (run.input_tokens, run.output_tokens) if n is not None]
    return [
        run.id[:SHORT_ID],
        figures.local_time(run.start_ns, "%m-%d %H:%M"),
        f"> {run.agent}" if run.parent_id else run.agent,
        Text(outcome, OUTCOME_STYLES[outcome]),
        figures.duration((run.end_ns - run.start_ns) / 1e9),
        f"{run.rounds:,}",
        figures.tokens(sum(known) if known else None, estimated=bool(run.spend.estimated)),
        figures.marked_cost(run.spend),
        run.root_cause or next(iter(run.findings), ""),
    ]
