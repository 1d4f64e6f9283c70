"""From the options that name files and labels to the things themselves."""

from collections.abc import Iterable
from pathlib import Path

from features.clock import duration, span_words
from features.files import TransactionFile, read_labels
from features.labels import LabelFeed
from features.profile import Profile
from fraudline.terminal import plain, say


def open_file(
    path: Path, identity: Path | None, profile: Profile, needed: Iterable[str] = ()
) -> TransactionFile:
    file = TransactionFile(path, profile, identity)
    file.require(needed)
    for notice in file.notices:
        say(plain(notice))
    return file


def label_feed(delay: str | None, labels: Path | None, profile: Profile, default: float | None) -> LabelFeed:
    seconds = default if delay is None else None if delay.lower() == "none" else duration(delay)
    reports = read_labels(labels, profile) if labels else None
    if undated := sum(report.reported_at is None for own in (reports or {}).values() for report in own):
        when = f"{span_words(seconds or 0)} after its transaction (--label-delay)"
        say(f"{undated:,} labels in {labels} have no reported_at. Each counts from {when}.")
    return LabelFeed(seconds, reports)
