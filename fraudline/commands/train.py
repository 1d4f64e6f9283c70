from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from features.errors import BadInput
from fraudline.options import File, Identity, Labels, ProfilePath
from fraudline.terminal import progress_bar, say
from training.methods.names import Encoding, Imbalance, Reduction, Selection


def _option(metavar: str, text: str, default: str | None = None) -> Any:
    return Option(metavar=metavar, help=f"{text}  [default: {default}]" if default else text)


def train(
    file: File,
    out: Annotated[Path, _option("BUNDLE", "The folder to write. It replaces only another bundle.")],
    identity: Identity = None,
    profile: ProfilePath = None,
    label_delay: Annotated[str, _option("DELAY", "How long a fraud takes to be reported, or 'none'.")] = "7d",
    labels: Labels = None,
    train_until: Annotated[str | None, _option("DAY", "The last day to learn from.")] = None,
    test_from: Annotated[str | None, _option("DAY", "The first day to test on.", "the last 20%")] = None,
    final: Annotated[
        bool, Option("--final", help="Learn from every row old enough to have its label, and test on none.")
    ] = False,
    without: Annotated[
        str | None, _option("LIST", "Features to leave out: any of history,labels,signals,derived,client.")
    ] = None,
    legitimate_weight: Annotated[
        float, _option("W", "In a down-sampled file, how many legitimate rows each one stands for.")
    ] = 1.0,
    false_positive_rate: Annotated[
        float | None, _option("SHARE", "Flag this share of legitimate transactions.", "0.01")
    ] = None,
    alerts_per_day: Annotated[float | None, _option("N", "Or flag about so many transactions a day.")] = None,
    review_cost: Annotated[
        float | None, _option("AMOUNT", "Or flag when score times amount reaches this.")
    ] = None,
    decline_precision: Annotated[
        float | None,
        _option("SHARE", "Suggest the score at which to decline, so that this share are frauds."),
    ] = None,
    preset: Annotated[
        Literal["default", "paper"], Option(help="'paper' is the papers' recipe. Other flags win over it.")
    ] = "default",
    reduction: Annotated[Reduction | None, Option(help="Of redundant blocks.  [default: none]")] = None,
    encoding: Annotated[Encoding | None, Option(help="Of categories.  [default: auto]")] = None,
    selection: Annotated[Selection | None, Option(help="Of features.  [default: gain]")] = None,
    lasting: Annotated[bool, Option("--lasting", help="Drop features whose signal does not last.")] = False,
    imbalance: Annotated[Imbalance | None, Option(help="Evens out the classes.  [default: none]")] = None,
    most_features: Annotated[int | None, _option("N", "Keep at most so many features.", "150")] = None,
    trees: Annotated[int | None, _option("N", "Grow at most so many trees.", "500")] = None,
    param: Annotated[list[str] | None, _option("KEY=VALUE", "A parameter of XGBoost. Repeatable.")] = None,
    trust: Annotated[
        list[str] | None, _option("COLUMN", "Keep a column that seems to give the label away. Repeatable.")
    ] = None,
) -> None:
    """Train a bundle on labelled rows, and test it on later ones."""
    from fraudline.inputs import open_file, profile_for, read_delay
    from ingest.files.labels import read_labels
    from ingest.writing.staging import staged
    from training import train as training
    from training.recipe import PAPER, Recipe
    from training.reports.model_report import write_model_report
    from training.reports.summary import decline_summary, signals_summary, summary

    if sum(value is not None for value in (false_positive_rate, alerts_per_day, review_cost)) > 1:
        raise BadInput("Give only one of --false-positive-rate, --alerts-per-day and --review-cost.")
    _check_replaceable(out)
    chosen, base = profile_for(file, profile), PAPER if preset == "paper" else Recipe()
    given: dict[str, Any] = {
        "train_until": None if train_until is None else chosen.clock.day(train_until),
        "test_from": None if test_from is None else chosen.clock.day(test_from),
        "without": None if without is None else frozenset(without.replace(",", " ").split()),
        "reports": labels and read_labels(labels, chosen),
        "false_positive_rate": false_positive_rate,
        "alerts_per_day": alerts_per_day,
        "review_cost": review_cost,
        "decline_precision": decline_precision,
        "reduction": reduction,
        "encoding": encoding,
        "selection": selection,
        "imbalance": imbalance,
        "most_features": most_features,
        "trees": trees,
    }
    recipe = replace(
        base,
        final=final,
        lasting=lasting,
        label_delay=read_delay(label_delay),
        legitimate_weight=legitimate_weight,
        params={**base.params, **dict(map(_parameter, param or ()))},
        trusted=frozenset(trust or ()),
        **{name: value for name, value in given.items() if value is not None},
    )
    page = out.resolve().with_name(f"{out.resolve().name}.report.html")
    with staged(out) as folder, staged(page) as html, progress_bar() as progress:
        progress("Reading", 0)
        transactions = open_file(file, identity, chosen)
        trained = training.train(transactions, recipe, progress)
        trained.bundle.write(folder)
        progress("Writing the report", 0)
        manifest, notices = trained.bundle.manifest, [*transactions.notices, *trained.notices]
        write_model_report(
            html, manifest, trained.evaluation, notices, trained.test, trained.importance, trained.dropped
        )
        _check_replaceable(out)
    for notice in trained.notices:
        say(notice)
    print(summary(manifest, trained.evaluation))
    if trained.signals:
        print(f"\n{signals_summary(trained.signals)}")
    if decline_precision is not None:
        print(f"\n{decline_summary(manifest, decline_precision, trained.test)}")
    print(f"\nBundle {manifest.id} is in {out}, and its report in {page}")


def _parameter(text: str) -> tuple[str, str]:
    key, _, value = map(str.strip, text.partition("="))
    if not (key and value):
        raise BadInput(f'--param is "{text}", expected KEY=VALUE such as max_depth=6.')
    return key, value


def _check_replaceable(out: Path) -> None:
    from scoring.bundle import FILES

    names = {path.name for path in out.glob("*")} - {".DS_Store"}
    if (out.exists() and not out.is_dir()) or (names and names != set(FILES)):
        raise BadInput(
            f"{out} is not a bundle, or holds other files too, so it is left alone. Give --out another name."
        )
