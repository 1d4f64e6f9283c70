from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import BundlePath, File, Identity, LabelDelay, Labels


def score(
    file: File,
    bundle: BundlePath,
    out: Annotated[Path, Option(metavar="CSV", help="Gets id, score and flagged for every row.")],
    identity: Identity = None,
    label_delay: LabelDelay = None,
    labels: Labels = None,
    history: Annotated[Path | None, Option(metavar="FILE", help="Earlier transactions, read first.")] = None,
    history_identity: Annotated[Path | None, Option(metavar="FILE", help="Their identities.")] = None,
    no_history: Annotated[
        bool, Option("--no-history", help="Score a later file as if all its clients were new.")
    ] = False,
    kaggle: Annotated[bool, Option("--kaggle", help="Write a submission file.")] = False,
    features_out: Annotated[
        Path | None, Option(metavar="FILE", help="The model's inputs: CSV or .parquet.")
    ] = None,
) -> None:
    """Score a file in time order, as the stream would."""
    from concurrent.futures import ThreadPoolExecutor

    from fraudline.inputs import check_times, label_feed, open_file
    from fraudline.terminal import plain, progress_bar, say
    from ingest.writing.staging import staged
    from scoring.bundle import load_bundle
    from scoring.score_file import backtest, check_history, write_scores
    from scoring.scorer import Scorer
    from scoring.warm_up import collect_garbage_less

    if history_identity and not history:
        raise BadInput("--history-identity needs --history.")
    if history and no_history:
        raise BadInput("Give --history or --no-history, not both.")
    read = {path.resolve() for path in (file, identity, labels, history, history_identity) if path}
    for target in filter(None, (out, features_out)):
        if target.is_dir():
            raise BadInput(f"Cannot write {target}: it is a folder.")
        if (place := target.resolve()) in read or (place.parent == bundle.resolve() and target.exists()):
            raise BadInput(f"Cannot write {target}: it is one of the inputs.")
        read.add(place)
    stored = load_bundle(bundle)
    manifest, profile = stored.manifest, stored.manifest.profile
    with ExitStack() as outputs:
        loading = outputs.enter_context(ThreadPoolExecutor()).submit(Scorer, stored)  # Beside the first pass.
        scores_path = outputs.enter_context(staged(out))
        features_path = outputs.enter_context(staged(features_out)) if features_out else None
        feed = label_feed(label_delay, labels, profile, manifest.label_delay)
        source = open_file(file, identity, profile, manifest.columns)
        counted = [name for signal in profile.signals for name in profile.definitions.columns(signal)]
        keyed = [
            name for name in manifest.columns if name in (*profile.key_columns, *profile.tracked, *counted)
        ]
        earlier = open_file(history, history_identity, profile, keyed) if history else None
        for each in filter(None, (source, earlier)):
            check_times(each, manifest)
        strays = source.lacking(list(feed.reports or ()))
        if strays := earlier.lacking(strays) if earlier else strays:
            say(f"{len(strays):,} of the ids in {labels} match no transaction, so their labels do not count.")
        if not no_history:
            for notice in check_history(manifest, source, earlier):
                say(plain(notice))
        scorer = loading.result()
        collect_garbage_less()
        with progress_bar() as progress:
            batches = backtest(scorer, source, feed, progress, earlier)
            tally = write_scores(scorer, batches, scores_path, kaggle, features_path)
    # A pipe that gets the scores may be standard output itself.
    tell = print if out.is_file() else say
    tell(f"Scored {tally.rows:,} transactions and flagged {tally.flagged:,}. Wrote {out}.")
