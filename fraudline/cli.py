"""The `fraudline` command: finds the subcommands, and turns errors into one message and an exit code."""

import importlib
import pkgutil
import sys

import typer

from features.errors import BadInput, Failure
from fraudline import commands

app = typer.Typer(
    help="A streaming fraud detector: transactions in on Kafka, explained alerts out. Try: fraudline demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    try:
        app(prog_name="fraudline")
    except Failure as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
