from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fraudline.options import Identity, ProfilePath, Shop


def demo(
    file: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE...]", help="Labelled transactions.  [default: made-up ones]"),
    ] = None,
    identity: Identity = None,
    profile: ProfilePath = None,
    once: Annotated[bool, Option("--once", help="Run at full speed, with no desk or API, and exit.")] = False,
    shop: Shop = False,
) -> None:
    """Train, backfill, serve and replay on embedded servers."""
    from features.errors import BadInput
    from fraudline.inputs import profile_for

    if not file and (identity or profile):
        raise BadInput("--identity and --profile need a FILE of transactions.")
    if file and shop:
        raise BadInput("Give a FILE or --shop, not both.")
    from fraudline.demo import run_demo

    run_demo(file or None, identity, profile_for(file, profile), once, shop)
