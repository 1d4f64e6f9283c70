"""From the options that name files and labels to the things themselves."""

import time
from collections.abc import Iterable
from pathlib import Path

from features.clock import describe_span, duration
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
