from pathlib import Path
from typing import Annotated

from typer import Option

from fraudline.terminal import progress_bar


def synth(
    rows: Annotated[int, Option(metavar="N", help="How many transactions, up to 6 million.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the two files.")],
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same files.")] = 0,
) -> None:
    """Make up transactions and identities in Kaggle's layout.

    They serve for trying things out and for load tests, and say nothing about detection quality.
    """
    from training.synth.files import synthesize

    with progress_bar() as progress:
        paths = synthesize(rows, out, seed, progress)
    print(*paths, sep="\n")
