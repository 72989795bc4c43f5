"""Write one self-contained HTML page."""

import os
from pathlib import Path

import click

from otel_agent.cli.views.escaping import printable
from otel_agent.reports import figures


def render(template: str, **values: object) -> str:
    """Every value is escaped, and its control codes are spelled out."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("otel_agent.cli.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(template).render(figures=figures, **values))


def write_page(path: Path, page: str) -> None:
    """Write a file that only its owner can read, because a page may hold prompts."""
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(page.encode())
    except OSError as error:
        raise click.ClickException(f"cannot write {path} ({error.strerror})") from error
    click.echo(f"Wrote {path}", err=True)
