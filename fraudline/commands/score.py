from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import (
    BundlePath,
    File,
    History,
    HistoryIdentity,
    Identity,
    LabelDelay,
    Labels,
    NoHistory,
    ProfileAlone,
)


def score(
    file: File,
    out: Annotated[
        Path, Option(metavar="CSV", help="Gets id, score, flagged, action and rules for every row.")
    ],
    bundle: BundlePath = None,
    profile: ProfileAlone = None,
    rules: Annotated[Path | None, Option(metavar="TOML", help="A rules file.")] = None,
    identity: Identity = None,
    label_delay: LabelDelay = None,
    labels: Labels = None,
    history: History = None,
    history_identity: HistoryIdentity = None,
    no_history: NoHistory = False,
    kaggle: Annotated[bool, Option("--kaggle", help="Write a submission file.")] = False,
    features_out: Annotated[
        Path | None, Option(metavar="FILE", help="The model's inputs: CSV or .parquet.")
    ] = None,
) -> None:
    """Score a file in time order, as the stream would."""
    from fraudline.inputs import label_feed, open_with_history, required_bundle
    from fraudline.terminal import progress_bar, say
    from ingest.writing.staging import staged
    from scoring.rules.rule_set import NO_RULES, load_rules
    from scoring.score_file import backtest, write_scores
    from scoring.scorer import Scorer
    from scoring.warm_up import collect_garbage_less

    if (kaggle or features_out) and not bundle:
        raise BadInput("--kaggle and --features-out need a model: give --bundle.")
    read = {
        path.resolve()
        for path in (*file, identity, labels, history, history_identity, profile, rules)
        if path
    }
    for target in filter(None, (out, features_out)):
        if target.is_dir():
            raise BadInput(f"Cannot write {target}: it is a folder.")
        if (place := target.resolve()) in read or (
            bundle and place.parent == bundle.resolve() and target.exists()
        ):
            raise BadInput(f"Cannot write {target}: it is one of the inputs.")
        read.add(place)
    scorer = Scorer(required_bundle(bundle, profile), load_rules(rules) if rules else NO_RULES)
    with ExitStack() as outputs:
        scores_path = outputs.enter_context(staged(out))
        features_path = outputs.enter_context(staged(features_out)) if features_out else None
        feed = label_feed(label_delay, labels, scorer.profile, scorer.label_delay)
        source, earlier, feed = open_with_history(
            scorer, feed, (file, identity), (history, history_identity), no_history
        )
        collect_garbage_less()
        with progress_bar() as progress:
            batches = backtest(scorer, source, feed, progress, earlier)
            tally = write_scores(scorer, batches, scores_path, kaggle, features_path)
    # A pipe that gets the scores may be standard output itself.
    tell = print if out.is_file() else say
    declined = f", of which {tally.declined:,} are declined" if tally.declined else ""
    tell(f"Scored {tally.rows:,} transactions and flagged {tally.flagged:,}{declined}. Wrote {out}.")
