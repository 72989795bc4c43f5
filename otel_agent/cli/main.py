"""The `otel-agent` command. Each subcommand is imported only when it is used."""

from importlib import import_module

import click

from otel_agent.version import VERSION

COMMANDS = ("demo", "run", "runs", "explain", "report", "replay", "doctor")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"otel_agent.cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="otel-agent")
def main() -> None:
    """Say why an agent's run failed and where the money went."""
