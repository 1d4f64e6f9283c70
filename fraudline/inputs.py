"""From the options that name files and labels to the things themselves."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from features.clock import DAY, describe_span, duration
from features.errors import BadInput
from features.labels import LabelFeed
from features.profile import Profile, column_of, load_profile
from features.time_limits import time_limits
from fraudline.terminal import plain, say
from ingest.files.labels import read_labels
from ingest.files.locations import Files
from ingest.files.sources import open_archive
from ingest.files.transactions import TransactionFile
from scoring.bundle import Bundle, Manifest, load_bundle, with_profile, without_model

if TYPE_CHECKING:
    from scoring.scorer import Scorer


def open_bundle(bundle: Path | None, profile: Path | None) -> Bundle | None:
    """A profile alone makes a bundle with no model. Beside one, it may differ in what needs no training."""
    if bundle and profile:
        return with_profile(load_bundle(bundle), load_profile(profile))
    return load_bundle(bundle) if bundle else without_model(load_profile(profile)) if profile else None


def required_bundle(bundle: Path | None, profile: Path | None) -> Bundle:
    if not (opened := open_bundle(bundle, profile)):
        raise BadInput("Give a model with --bundle, or --profile to do without one.")
    return opened


def profile_for(file: Files | None, profile: Path | None) -> Profile:
    """With no --profile, an archive's own, or else the built-in one."""
    past = open_archive(file) if file and not profile else None
    return past.profile if past else load_profile(profile)


def open_file(
    files: Files, identity: Path | None, profile: Profile, needed: Iterable[str] = (), prefix: str = ""
) -> TransactionFile:
    file = TransactionFile(files, profile, identity, prefix)
    file.require(needed)
    for notice in file.notices:
        say(plain(notice))
    return file


def open_for(scorer: Scorer, files: Files, identity: Path | None) -> TransactionFile:
    """A file that has what the model and the profile's expressions read, at times that can be right."""
    file = open_file(files, identity, scorer.profile, scorer.manifest.columns)
    if not scorer.manifest.has_model:
        file.require(map(column_of, scorer.profile.client), "The profile's client needs it.")
        file.check_definitions()
    check_times(file, scorer.manifest)
    return file


def open_with_history(
    scorer: Scorer,
    feed: LabelFeed,
    files: tuple[Files, Path | None],
    history: tuple[Path | None, Path | None],
    no_history: bool,
) -> tuple[TransactionFile, TransactionFile | None, LabelFeed]:
    """The file to backtest, the one before it, and their labels. Each pair ends with the identities."""
    from scoring.score_file import check_history  # XGBoost is slow to import, and few callers need it.

    manifest, profile = scorer.manifest, scorer.profile
    if history[1] and not history[0]:
        raise BadInput("--history-identity needs --history.")
    if history[0] and no_history:
        raise BadInput("Give --history or --no-history, not both.")
    source, earlier = open_for(scorer, *files), None
    scorer.rulebook.check_columns(source.has, source.header, f"of {source.name}")
    source.require(scorer.rulebook.columns_behind, "A rule reads a signal or a derived value that needs it.")
    for column in source.holding_text(
        [name for name in scorer.schema.numbers if name in scorer.schema.optional]
    ):
        raise BadInput(
            f'Rule "{scorer.rulebook.columns[column]}" reads `{column}` as a number, and in {source.name} '
            "it holds text. A text goes in single quotes."
        )
    if history[0]:
        counted = [name for signal in profile.signals for name in profile.definitions.columns(signal)]
        keyed = [
            name for name in manifest.columns if name in (*profile.key_columns, *profile.tracked, *counted)
        ]
        check_times(earlier := open_file(history[0], history[1], profile, keyed, "history-"), manifest)
    strays = source.lacking(list(feed.reports or ()))
    if strays := earlier.lacking(strays) if earlier else strays:
        say(f"{len(strays):,} of the ids in --labels match no transaction, so their labels do not count.")
    for notice in () if no_history else check_history(manifest, source, earlier):
        say(plain(notice))
    for file in filter(None, (earlier, source)):
        feed = file.labelled_by(feed)
    return source, earlier, feed


def first_second(file: TransactionFile, day: str | None) -> float:
    """That of the day that --from names. Raises BadInput if the file has ended by then."""
    clock = file.profile.clock
    if file.times[-1] < (first := -math.inf if day is None else clock.day(day) * DAY):
        raise BadInput(f"{file.name} ends at {clock.describe(file.times[-1])}, before --from {day}.")
    return first


def check_times(file: TransactionFile, manifest: Manifest) -> None:
    """Raises BadInput for a time that is far from the training rows, as one in another unit is."""
    limits = time_limits(file.profile, manifest.training_span, time.time())
    describe = file.profile.clock.describe
    for moment in file.times[[0, -1]].tolist():
        if manifest.training_span and not limits.earliest <= moment <= min(limits.latest, limits.reach):
            raise BadInput(
                f"{file.name} has a {file.profile.time} of {describe(moment)}, and the model's training rows "
                f"begin at {describe(manifest.training_span[0])}. Check the unit, as the profile's "
                f'time_format is "{file.profile.time_format}". '
                "If the time is right, give the profile a time_range."
            )


def read_delay(text: str) -> float | None:
    return None if text.lower() == "none" else duration(text)


def label_feed(delay: str | None, labels: Path | None, profile: Profile, default: float | None) -> LabelFeed:
    seconds = default if delay is None else read_delay(delay)
    reports = read_labels(labels, profile) if labels else None
    if undated := sum(report.reported_at is None for own in (reports or {}).values() for report in own):
        when = f"{describe_span(seconds or 0)} after its transaction (--label-delay)"
        say(f"{undated:,} labels in {labels} have no reported_at. Each counts from {when}.")
    return LabelFeed(seconds, reports)


def check_page(out: Path) -> None:
    """Raises BadInput unless a report may be written there."""
    if out.is_dir() or (out.is_file() and out.stat().st_size and out.suffix.lower() not in (".html", ".htm")):
        raise BadInput(
            f"{out} exists and is not an .html file, so it is left alone. Give --out another name."
        )
