"""From the options that name files and labels to the things themselves."""

import time
from collections.abc import Iterable
from pathlib import Path

from features.clock import duration, span_words
from features.errors import BadInput
from features.labels import LabelFeed
from features.profile import Profile
from features.time_limits import time_limits
from fraudline.terminal import plain, say
from ingest.files.transactions import TransactionFile, read_labels
from scoring.bundle import Manifest


def open_file(
    path: Path, identity: Path | None, profile: Profile, needed: Iterable[str] = ()
) -> TransactionFile:
    file = TransactionFile(path, profile, identity)
    file.require(needed)
    for notice in file.notices:
        say(plain(notice))
    return file


def check_times(file: TransactionFile, manifest: Manifest) -> None:
    """Raises BadInput for a time that is far from the training rows, as one in another unit is."""
    limits, words = time_limits(file.profile, manifest.training_span, time.time()), file.profile.clock.words
    for moment in file.times[[0, -1]].tolist():
        if manifest.training_span and not limits.earliest <= moment <= min(limits.latest, limits.reach):
            raise BadInput(
                f"{file.name} has a {file.profile.time} of {words(moment)}, and the model's training rows "
                f"begin at {words(manifest.training_span[0])}. Check the unit, as the profile's time_format "
                f'is "{file.profile.time_format}". If the time is right, give the profile a time_range.'
            )


def label_feed(delay: str | None, labels: Path | None, profile: Profile, default: float | None) -> LabelFeed:
    seconds = default if delay is None else None if delay.lower() == "none" else duration(delay)
    reports = read_labels(labels, profile) if labels else None
    if undated := sum(report.reported_at is None for own in (reports or {}).values() for report in own):
        when = f"{span_words(seconds or 0)} after its transaction (--label-delay)"
        say(f"{undated:,} labels in {labels} have no reported_at. Each counts from {when}.")
    return LabelFeed(seconds, reports)
