import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress
from fraudline.terminal import plain, progress_bar, say


def export(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    profile: Annotated[
        Path | None,
        Option("--profile", metavar="TOML", help="Which columns to keep.  [default: the workers']"),
    ] = None,
    label_delay: Annotated[
        str | None,
        Option(metavar="DELAY", help="Younger transactions get no label.  [default: the model's, or 7d]"),
    ] = None,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Write the input topics as files that `train` reads."""
    from features.clock import DAY, duration
    from features.profile import load_profile
    from ingest.writing.staging import staged
    from stream.settings import INPUTS
    from stream.state.models import Models
    from stream.state.namespace import open_namespace
    from stream.tools import export as exporting

    # An earlier export may hold the only copy of what retention has removed since.
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInput(f"{out} is not an empty folder, so it is left alone. Give --out another name.")
    space = open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    manifest = Models(space).served_manifest()
    served = manifest.profile if manifest else space.profile()
    chosen = served if served and not profile else load_profile(profile)
    if bare := served and [name for name in served.secret if name not in chosen.secret]:
        raise BadInput(f"The export would hold {', '.join(bare)} in the clear. Make it secret in {profile}.")
    usual = manifest.label_delay if manifest and manifest.label_delay is not None else 7 * DAY
    delay = duration(label_delay) if label_delay else usual
    with staged(out) as folder, progress_bar() as progress:
        done = exporting.export(space, chosen, delay, folder, progress)
    for topic in INPUTS:
        tally = done.tallies[topic]
        folded = tally["read"] - tally["rejected"] - tally["written"]
        print(
            f"{out / topic}.jsonl: {tally['written']:,} written, {folded:,} folded as repeats, "
            f"{tally['rejected']:,} rejected, {tally['lost']:,} lost to retention"
        )
    for notice in done.notices:
        print(plain(notice))
    if backfilled := space.checkpoint().count("backfilled"):
        print(f"{backfilled:,} transactions were backfilled. Only an archive has those that were never sent.")
    if done.tallies["labels"]["written"]:
        arguments = ["fraudline", "train", str(out), "--labels", str(out / "labels.jsonl"), "--out", "BUNDLE"]
        arguments += [] if chosen == load_profile() else ["--profile", str(profile or "TOML")]
        arguments += [] if delay == 7 * DAY else ["--label-delay", label_delay or f"{delay / DAY:g}d"]
        say(f"Next: {shlex.join(arguments)}")
    else:
        say("No label has come, so there is nothing to train on yet.")
