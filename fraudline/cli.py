"""The `fraudline` command: finds the subcommands, and turns errors into one message and an exit code."""

import importlib
import pkgutil
import sys

import typer

from features.errors import BadInput, Failure
from fraudline import commands
from stream.embedded.process import unwinding_on_signals

app = typer.Typer(
    help="A streaming fraud detector: transactions in on Kafka, explained alerts out. Try: fraudline demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    command = getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=module.name.replace("_", "-"))
    else:
        app.command()(command)


def main() -> None:
    try:
        with unwinding_on_signals():
            app(prog_name="fraudline")
    except Failure as error:
        _fail(str(error), 2 if isinstance(error, BadInput) else 1)
    except Exception as error:
        # Only a command that has failed pays for this import.
        from stream.errors import OUTAGES, Unavailable, describe_outage

        if isinstance(error, Unavailable):
            _fail(str(error), 1)
        if not isinstance(error, OUTAGES):
            raise
        cause = describe_outage(error)[1].rstrip(".")
        _fail(f"{cause}. `fraudline doctor` checks the servers and settings.", 1)


def _fail(message: str, code: int) -> None:
    from fraudline.terminal import plain

    # A message may quote a file's header.
    lines = map(plain, f"Error: {message}".expandtabs().split("\n"))
    print(*lines, sep="\n", file=sys.stderr)
    sys.exit(code)
