"""What every command starts from: sound settings, and the store."""

import os
from collections.abc import Mapping
from pathlib import Path

import click

from otel_agent.settings.definitions import Settings
from otel_agent.settings.loading import load_settings
from otel_agent.store.database import store_path

store_option = click.option(
    "--store",
    metavar="FILE",
    help="The store to use. By default OTEL_AGENT_STORE, else your own.",
)


def checked_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    """Exits non-zero on a mistake, where an instrumented program would run on."""
    settings, mistakes = load_settings(environ)
    if mistakes:
        raise click.ClickException("\n".join(map(str, mistakes)))
    return settings


def chosen_store(option: str | None, settings: Settings) -> Path:
    return store_path(option or settings.store)
