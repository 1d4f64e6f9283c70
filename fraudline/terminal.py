"""Progress, notices and questions, on standard error."""

import getpass
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING

import typer

from features.errors import Failure

if TYPE_CHECKING:
    from rich.console import Console


@cache
def _console() -> Console:
    from rich.console import Console  # Here, since `--help` would take twice as long with it.

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    _console().print(text)


def confirm(question: str, refusal: str) -> None:
    """Raises Failure unless the answer is yes."""
    with suppress(typer.Abort):
        if typer.confirm(question, err=True):
            return
    raise Failure(refusal)


def author() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        return ""


def plain(text: str) -> str:
    """Producers' text must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def table(rows: Iterable[Sequence[str]], sides: str) -> str:
    """`sides` holds each column's alignment, < or >."""
    from tabulate import tabulate

    aligned = ["left" if side == "<" else "right" for side in sides]
    cells = [list(map(plain, row)) for row in rows]
    return tabulate(
        cells, tablefmt="plain", colalign=aligned, disable_numparse=True, preserve_whitespace=True
    )


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yields `report(stage, share done)`. Shows a bar on a terminal, and elsewhere a line for each stage."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = _console()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    live = console.is_terminal
    with Progress(*columns, TimeElapsedColumn(), console=console, transient=True, disable=not live) as bar:
        task = bar.add_task("")

        def progress(stage: str, share: float) -> None:
            if not live and stage != bar.tasks[0].description:
                say(f"{stage}…")
            bar.update(task, description=stage, completed=100 * share)

        yield progress
