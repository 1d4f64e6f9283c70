from pathlib import Path
from typing import Annotated

import typer

from fraudline.terminal import progress

app = typer.Typer()


@app.command()
def synth(
    rows: Annotated[int, typer.Option(metavar="N", help="How many transactions, up to 6 million.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the two files.")],
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same files.")] = 0,
) -> None:
    """Make up transactions and identities in Kaggle's layout.

    They serve for trying things out and for load tests, and say nothing about detection quality.
    """
    from training.synth import synthesize

    with progress() as report:
        paths = synthesize(rows, out, seed, report)
    print(*paths, sep="\n")
