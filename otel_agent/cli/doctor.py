"""`otel-agent doctor`: check the set-up, and give the fix for each thing that is wrong."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import click
from rich.text import Text

from otel_agent.cli.doctor_check import Check
from otel_agent.cli.doctor_export import check_export
from otel_agent.cli.doctor_libraries import check_libraries
from otel_agent.cli.doctor_peers import check_launcher, check_peers
from otel_agent.cli.figures import one_line
from otel_agent.cli.options import chosen_store, store_option
from otel_agent.cli.terminal import Terminal, progress
from otel_agent.settings.definitions import SETTINGS, Settings, variable
from otel_agent.settings.loading import load_settings
from otel_agent.settings.values import Mistake
from otel_agent.store.database import StoreError, explain_error, open_store
from otel_agent.store.search import unpriced_models

MAX_MODELS = 20
_STYLES = {"ok": "green", "note": "dim", "warn": "yellow", "fail": "bold red"}


def _check_settings(settings: Settings, mistakes: list[Mistake]) -> list[Check]:
    checks = []
    for mistake in mistakes:
        found = "is wrong" if mistake.value is None else f"is {repr(mistake.value)[:120]}"
        off = ", so this guard is OFF" if mistake.guard else ""
        checks.append(Check("fail", mistake.key, found + off, mistake.fix))
    limits = [
        f"{variable(name)}={value}"
        for name, about in SETTINGS.items()
        if about["guard"] and name.startswith("max_") and (value := getattr(settings, name))
    ]
    mode = "only warn at" if settings.guard_mode == "warn" else "act at"
    guards = f"{mode} {', '.join(limits)}" if limits else "none is on"
    return [
        *(checks or [Check("ok", "settings", "all are valid")]),
        Check("note", "guards", guards),
    ]


def _check_prices(store: Path, settings: Settings) -> list[Check]:
    if not store.exists():
        fix = "record some with `otel-agent run python agent.py`"
        return [Check("note", "prices", f"no runs to look at in {store}", fix)]
    try:
        with closing(open_store(store, create=False)) as db:
            unpriced = unpriced_models(db)
    except StoreError as error:
        return [Check("fail", "store", "cannot be read", str(error))]
    except sqlite3.Error as error:
        return [Check("fail", "store", "cannot be read", explain_error(store, error))]
    checks = []
    for model, calls in list(unpriced.items())[:MAX_MODELS]:
        found = f"had no price in {calls:,} stored call{'s' * (calls != 1)}"
        if (own := settings.book.model(model)) is not None and own.rates and not own.broken:
            checks.append(Check("ok", model, f"{found}, and has one now"))
            continue
        fix = (
            f"in the OTEL_AGENT_CONFIG file, add [models.{json.dumps(model, ensure_ascii=False)}] "
            "with its input and output prices for a million tokens, or mark its host free"
        )
        checks.append(Check("warn", model, f"{found}, which costs and cost guards leave out", fix))
    if (more := len(unpriced) - MAX_MODELS) > 0:
        checks.append(Check("warn", "prices", f"{more:,} more models had no price"))
    return checks or [Check("ok", "prices", f"no call stored in {store} lacks one")]


def _show(sections: dict[str, list[Check]]) -> None:
    terminal = Terminal()
    for title, checks in sections.items():
        terminal.heading(title.replace("_", " ").capitalize())
        for check in checks:
            line = Text.assemble((one_line(check.subject), "bold"), ": ", one_line(check.found))
            terminal.hanging([(Text(f"{check.status:4}", _STYLES[check.status]), line)])
            if check.fix:  # unwrapped, since it may hold a setting to copy
                terminal.console.print(f"       fix: {one_line(check.fix)}", soft_wrap=True)
    statuses = [check.status for checks in sections.values() for check in checks]
    failed, warned = statuses.count("fail"), statuses.count("warn")
    terminal.heading(
        f"{failed} to fix, {warned} to look at." if failed or warned else "All is well."
    )


@click.command("doctor")
@store_option
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def command(store: str | None, as_json: bool) -> None:
    """Check the settings, hooks, endpoints and prices, and give each fix.

    Run it in your agent's environment, with its variables set. It contacts only an endpoint
    that you configured, and sends it no data. It exits with 1 if a check fails.
    """
    settings, mistakes = load_settings()
    with progress("Importing libraries and trying endpoints"):
        sections = {
            "settings": [*_check_settings(settings, mistakes), *check_launcher()],
            "libraries": check_libraries(),
            "export": check_export(),
            "prices": _check_prices(chosen_store(store, settings), settings),
            "double_counting": check_peers(),
        }
    rows = [
        {"section": section, **check._asdict()}
        for section, checks in sections.items()
        for check in checks
    ]
    sound = all(row["status"] != "fail" for row in rows)
    if as_json:
        click.echo(json.dumps({"ok": sound, "checks": rows}, indent=2))
    else:
        _show(sections)
    raise SystemExit(0 if sound else 1)
