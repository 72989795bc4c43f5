"""Start a program under `opentelemetry-instrument`, with the store on."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click

from otel_agent.records.steps import RunRecord
from otel_agent.store.database import StoreError, open_store
from otel_agent.store.runs import launched_runs

EXIT_SECONDS = "1"
# What the `opentelemetry-instrument` script runs. The script itself may not be on PATH.
_LAUNCHER = "from opentelemetry.instrumentation.auto_instrumentation import run; run()"


class Launch(NamedTuple):
    status: int  # as a shell reports it
    runs: list[RunRecord]  # oldest first, child runs included


def _environment(command: Sequence[str], store: Path, given: Mapping[str, str]) -> dict[str, str]:
    environ = {**os.environ, **given}
    environ["OTEL_AGENT_STORE"] = str(store)
    environ["OTEL_AGENT_LAUNCH_ID"] = secrets.token_hex(8)
    environ.setdefault("OTEL_AGENT_EXIT_TIMEOUT", EXIT_SECONDS)
    for kind in ("TRACES", "METRICS", "LOGS"):
        endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", f"OTEL_EXPORTER_OTLP_{kind}_ENDPOINT")
        if not any(map(environ.get, endpoints)):
            environ.setdefault(f"OTEL_{kind}_EXPORTER", "none")
    if "service.name" not in environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        environ.setdefault("OTEL_SERVICE_NAME", _program_name(command))
    return environ


def _program_name(command: Sequence[str]) -> str:
    if "-m" in command[:-1]:
        return command[command.index("-m") + 1]
    return Path(next((word for word in command if word.endswith(".py")), command[0])).stem


def _resolved(command: Sequence[str]) -> list[str]:
    program, *arguments = command
    if program.endswith(".py") and not os.access(program, os.X_OK):
        return [sys.executable, *command]
    # Our own environment first: in any other, this package is not installed.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (found := shutil.which(program, path=path)) is None:
        raise click.ClickException(f"cannot find the program {program!r}; check its name and PATH")
    return [found, *arguments]


def launch(
    command: Sequence[str], store: Path, settings: Mapping[str, str] | None = None, **popen: Any
) -> Launch:
    """Run `command` to its end. `settings` are more environment variables."""
    environ = _environment(command, store, settings or {})
    line = [sys.executable, "-c", _LAUNCHER, *_resolved(command)]
    with subprocess.Popen(line, env=environ, **popen) as child:
        # Ctrl-C reaches the program from the terminal; a request to end comes only to us.
        before = {
            signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
            signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: child.terminate()),
        }
        try:
            status = child.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
    return Launch(128 - status if status < 0 else status, _recorded(store, environ))


def _recorded(store: Path, environ: Mapping[str, str]) -> list[RunRecord]:
    if not store.exists():
        return []
    try:
        with closing(open_store(store, create=False)) as db:
            return launched_runs(db, environ["OTEL_AGENT_LAUNCH_ID"])
    except StoreError as error:
        click.echo(f"otel-agent: {error}", err=True)
        return []
