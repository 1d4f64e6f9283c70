import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from fraudline.options import Shop
from fraudline.terminal import progress_bar, say


def synth(
    rows: Annotated[int, Option(metavar="N", help="How many transactions, up to 6 million.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the files.")],
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same files.")] = 0,
    shop: Shop = False,
) -> None:
    """Make up transactions and identities in Kaggle's layout, or a shop's payments.

    They serve for trying things out and for load tests, and say nothing about detection quality.
    """
    from training.synth.files import synthesize, synthesize_shop

    with progress_bar() as progress:
        paths = (
            [synthesize_shop(rows, out, seed, progress)] if shop else synthesize(rows, out, seed, progress)
        )
    print(*paths, sep="\n")
    if shop:
        say(f"Next: {shlex.join(['fraudline', 'profile', str(out), '--out', 'shop.toml'])}")
