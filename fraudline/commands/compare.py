from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import File, Identity, ProfilePath
from fraudline.terminal import progress_bar


def compare(
    file: File,
    identity: Identity = None,
    profile: ProfilePath = None,
    only: Annotated[
        str | None,
        Option(metavar="LIST", help="Any of models,reduction,encoding,selection,imbalance.  [default: all]"),
    ] = None,
    label_delay: Annotated[str, Option(metavar="DELAY", help="As for `train`.")] = "7d",
    train_until: Annotated[str | None, Option(metavar="DAY", help="As for `train`.")] = None,
    test_from: Annotated[str | None, Option(metavar="DAY", help="As for `train`.")] = None,
    legitimate_weight: Annotated[float, Option(metavar="W", help="As for `train`.")] = 1.0,
    trees: Annotated[int | None, Option(metavar="N", help="As for `train`. Few give a quick look.")] = None,
    trust: Annotated[list[str] | None, Option(metavar="COLUMN", help="As for `train`.")] = None,
) -> None:
    """Train with each method, and compare quality and cost."""
    from fraudline.inputs import open_file, profile_for, read_delay
    from training.dataset import read_dataset
    from training.evaluation import compare as comparing
    from training.recipe import Recipe

    tables = dict.fromkeys((only or "").replace(",", " ").split() or comparing.TABLES)
    if unknown := [name for name in tables if name not in comparing.TABLES]:
        raise BadInput(f'--only has "{unknown[0]}", expected any of {", ".join(comparing.TABLES)}.')
    chosen = profile_for(file, profile)
    recipe = Recipe(
        train_until=chosen.clock.day(train_until) if train_until else None,
        test_from=chosen.clock.day(test_from) if test_from else None,
        label_delay=read_delay(label_delay),
        legitimate_weight=legitimate_weight,
        trusted=frozenset(trust or ()),
        trees=Recipe().trees if trees is None else trees,
    )
    with progress_bar() as progress:
        progress("Reading", 0)
        transactions = open_file(file, identity, chosen)
        recipe = recipe.with_feed(transactions.labelled_by(recipe.feed))
        data = read_dataset(transactions, recipe, progress)
    for text in comparing.compare(data, recipe, tables, progress_bar):
        print(text, end="\n\n", flush=True)
