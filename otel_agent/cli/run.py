"""`otel-agent run`."""

import sys

import click

from otel_agent.cli.launch import launch
from otel_agent.cli.options import checked_settings, chosen_store, store_option
from otel_agent.cli.views.summary import summary_line


@click.command("run", context_settings={"allow_interspersed_args": False})
@store_option
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def command(store: str | None, program: tuple[str, ...]) -> None:
    """Run a program, such as `python agent.py`, and record it to the local store.

    Nothing is exported unless an OTLP endpoint is set. The exit status is the program's.
    """
    status, runs = launch(program, chosen_store(store, checked_settings()))
    click.echo(summary_line(runs), err=True)
    sys.exit(status)
