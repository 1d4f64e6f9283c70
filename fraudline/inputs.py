"""From the options that name files and labels to the things themselves."""

from collections.abc import Iterable
from pathlib import Path

from features.clock import duration
from features.files import TransactionFile, read_labels
from features.labels import LabelFeed
from features.profile import Profile
from fraudline.terminal import say


def open_file(
    path: Path, identity: Path | None, profile: Profile, needed: Iterable[str] = ()
) -> TransactionFile:
    file = TransactionFile(path, profile, identity)
    file.require(needed)
    for notice in file.notices:
        say(notice)
    return file


def label_feed(delay: str | None, labels: Path | None, profile: Profile, default: float | None) -> LabelFeed:
    seconds = default if delay is None else None if delay.lower() == "none" else duration(delay)
    return LabelFeed(seconds, read_labels(labels, profile) if labels else None)
