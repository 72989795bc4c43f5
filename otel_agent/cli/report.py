"""`otel-agent report`."""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from otel_agent.cli.options import (
    checked_settings,
    chosen_store,
    export_options,
    filter_options,
    html_option,
    one_format,
    stacked,
    store_option,
)
from otel_agent.cli.reading import reading
from otel_agent.cli.views.exports import flat, print_csv, print_json
from otel_agent.cli.views.page import write_page
from otel_agent.cli.views.report_sections import (
    Section,
    marks,
    overview,
    period,
    sections,
    why_section,
)
from otel_agent.cli.views.terminal import Terminal, progress
from otel_agent.reports.errors import ReportError
from otel_agent.reports.figures import iso_time
from otel_agent.reports.report import COST_LIMITS, Report, ReportOptions, gather
from otel_agent.reports.why import Why, find_why
from otel_agent.settings.definitions import SETTINGS, variable
from otel_agent.settings.limits import BREAKERS, BUDGETS, limits_of
from otel_agent.store.features import features
from otel_agent.store.search import Selection, count_runs
from otel_agent.store.sums import currencies

USUAL_ROWS = 8


def _limit(ctx: click.Context, param: click.Parameter, typed: str | None) -> Any:
    try:
        return None if typed is None else SETTINGS[str(param.name)]["parse"](typed)
    except ValueError as error:
        raise click.BadParameter(f"{typed!r}: {error}") from None


_guard_options = stacked(
    *(
        click.option(
            f"--{name.replace('_', '-')}",
            metavar="N",
            callback=_limit,
            help=f"Rehearse {variable(name)}.",
        )
        for name in BUDGETS + BREAKERS
    )
)


@click.command("report")
@store_option
@filter_options
@click.option("--why", is_flag=True, help="Rank what separates failed runs from good ones.")
@click.option("--compare", nargs=2, metavar="OLD NEW", help="Two config versions, side by side.")
@click.option("--cheaper-model", metavar="NAME", help="Estimate the saving with this model.")
@_guard_options
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help=f"Rows in a table; 0 is all. By default {USUAL_ROWS}, and all for --json and --csv.",
)
@html_option
@export_options
def command(
    store: str | None,
    why: bool,
    compare: tuple[str, str] | None,
    cheaper_model: str | None,
    top: int | None,
    html: Path | None,
    as_json: bool,
    as_csv: bool,
    **filters: Any,
) -> None:
    """Say where the money went, what was wasted, and what would have saved it.

    With a guard set here, in the environment or in the config file, it also shows which of the
    runs that guard would have stopped.
    """
    one_format(as_json, as_csv)
    settings = checked_settings()
    flags = {name: filters.pop(name) for name in BUDGETS + BREAKERS}
    limits = limits_of(settings) | {name: at for name, at in flags.items() if at is not None}
    most = (0 if as_json or as_csv else USUAL_ROWS) if top is None else top
    request = ReportOptions(Selection(**filters), settings, most, compare, cheaper_model, limits)
    with reading(chosen_store(store, settings)) as db, progress("Reading runs") as update:
        try:
            reports = [gather(db, each, update) for each in _by_currency(db, request)]
            reasons = find_why(*features(db, request.selection), update) if why else None
        except ReportError as error:
            raise click.ClickException(str(error)) from error
    if html:
        from otel_agent.cli.views.report_page import report_page

        write_page(html, report_page(reports, reasons, most))
    if as_json:
        print_json({"reports": [_exported(report) for report in reports], "why": reasons})
    elif as_csv:
        rows = list(_csv_rows(reports, reasons))
        print_csv(rows, list(dict.fromkeys(name for row in rows for name in row)))
    elif not html:
        _print(reports, reasons, most)


def _by_currency(db: sqlite3.Connection, request: ReportOptions) -> Iterator[ReportOptions]:
    selection, own = request.selection, request.settings.currency
    if not (found := currencies(db, selection)):
        raise click.ClickException("no stored run matches; loosen the filters, or leave them out")
    for name in request.versions or ():
        if not count_runs(db, replace(selection, config_version=name), children=True):
            raise click.ClickException(
                f"no run here has the config version {name!r}; `otel-agent report` lists them, "
                "and OTEL_AGENT_CONFIG_VERSION sets one"
            )
    # Whoever has set no currency, and has runs in only one, means that one.
    of_limits = found[0] if len(found) == 1 and own == "USD" else own
    for currency in found:
        limits = {
            name: limit
            for name, limit in request.limits.items()
            if currency == of_limits or name not in COST_LIMITS
        }
        if limits != request.limits:
            click.echo(f"Cost limits are in {of_limits}: not rehearsed on {currency}.", err=True)
        yield replace(request, selection=replace(selection, currency=currency), limits=limits)


def _print(reports: list[Report], why: Why | None, most: int) -> None:
    terminal = Terminal()
    for report in reports:
        if report is not reports[0]:
            terminal.console.print()
        currency = f", runs priced in {report.currency}" * (len(reports) > 1)
        terminal.say(period(report) + currency, "bold")
        for line in overview(report):
            terminal.say(line)
        shown = sections(report, most)
        for section in shown:
            _print_section(terminal, section)
        if legend := marks(shown):
            terminal.console.print()
        for line in legend:
            terminal.say(line, "dim")
    if why is not None:  # last, where the eye lands
        _print_section(terminal, why_section(why))


def _print_section(terminal: Terminal, section: Section) -> None:
    terminal.heading(section.title)
    if section.lead:
        terminal.say(section.lead, indent=2)
    if section.rows:
        terminal.columns(section.head, section.align, section.rows)
    for note in section.notes:
        terminal.say(note, "dim", 2)


def _exported(report: Report) -> dict[str, Any]:
    values = flat(report)
    values["hours"] = [{"name": iso_time(hour.start_ns), **flat(hour)} for hour in report.hours]
    factor = report.month_factor
    values["findings"] = [
        {**flat(each), "cost_in_30_days": factor and each.spend.cost and each.spend.cost * factor}
        for each in report.findings
    ]
    return values


def _csv_rows(reports: list[Report], why: Why | None) -> Iterator[dict[str, Any]]:
    """Every table, one after another, told apart by the first column."""
    for report in reports:
        sides = [report.comparison.before, report.comparison.after] if report.comparison else []
        tables = {
            **_exported(report),
            "total": [report.total],
            "outcomes": [{"name": k, "runs": v} for k, v in report.outcomes.items()],
            "context_tokens": [
                {"name": part, "input_tokens": n} for part, n in report.context_tokens.items()
            ],
            "comparison": sides,
        }
        for table, rows in tables.items():
            for row in rows if isinstance(rows, list) else ():
                values = row if isinstance(row, dict) else flat(row)
                yield {"table": table, "name": None, "currency": report.currency, **values}
    for factor in why.factors if why else ():
        yield {"table": "why", **flat(factor)}
