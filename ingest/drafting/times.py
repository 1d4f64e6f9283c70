"""Which of a file's columns hold a transaction's time, and in which form."""

import re
from collections.abc import Sequence

import numpy as np

from features.clock import DAY, TimeFormat, like_serial_dates
from features.rows import Doubles
from ingest.drafting import names
from ingest.drafting.samples import ColumnSample

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)?", re.I).fullmatch
_ZONE = re.compile(r"[A-Z]|[-+]\d").match
_ENDS_WITH_ZONE = re.compile(r":\d\d[.\d]*( ?[AP]M)? ?(?![AP]M)[-+A-Z]").search


def rank_as_time(column: ColumnSample) -> tuple[object, ...]:
    dated, named = column.dates is not None or column.mostly_dates, column.called(names.TIME)
    return (
        bool(column.present) and (dated or (named and not column.mostly(_TIME_OF_DAY))),
        None not in column.values,
        not column.called(f"{names.BEGINNING}|{names.AFTERWARDS}|expir\\w*|deliver\\w*|ship\\w*"),
        dated and column.called(names.TIME),
        column.uniqueness > 0.1,
        dated,
        column.numbers is not None,
        column.uniqueness,
    )


def time_parts(columns: Sequence[ColumnSample], best: ColumnSample | None) -> list[ColumnSample]:
    """The date, time of day and zone that stand in columns of their own, or none if `best` has it all."""

    def numbers(*words: str) -> list[ColumnSample]:
        """The columns of these names, up to the first that is not there."""
        found = (
            next((own for own in columns if own.whole and own.called(f"^(\\w+ )?{word}$")), None)
            for word in words
        )
        return list(iter(found.__next__, None))

    is_date = best and (best.dates is not None or best.mostly_dates) and rank_as_time(best)[2]
    if best and is_date:
        date, has_time = [best], best.mostly(re.compile(r"[ T](?!00:00:00)\d\d?:\d\d").search)
    elif len(date := numbers("year", "month", "day")) == 3 and not (best and best.uniqueness > 0.5):
        has_time = False
    else:
        return []
    clocks = [own for own in columns if own.present and own.mostly(_TIME_OF_DAY)]
    clock = [] if has_time else clocks[:1] or numbers("hour", "minute", "second")
    parts = [*date, *clock]
    # A zone that stands elsewhere is the customer's, and says nothing of the time.
    after = columns[max(map(columns.index, parts)) + 1 :][:1]
    if (clock or has_time) and not parts[-1].mostly(_ENDS_WITH_ZONE):
        parts += (own for own in after if own.called(f"^({names.ZONE})$") and own.mostly(_ZONE))
    return parts if parts[1:] else []


def time_format(time: ColumnSample) -> tuple[TimeFormat, str]:
    """With a comment."""
    every = "seconds, hours, days, epoch, epoch_ms, spreadsheet or datetime"
    if time.numbers is None or time.mostly(re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?").fullmatch):
        return "datetime", every
    if like_serial_dates(time.numbers):
        if time.notation.zone != "UTC":
            return "datetime", every
        return "spreadsheet", "These look like a spreadsheet's serial dates, which count days."
    if (latest := np.nanmax(time.numbers)) > 5e8:
        return "epoch_ms" if latest > 1e11 else "epoch", every
    if not time.called("seconds?|secs?") and (
        time.called("hours?|days?") or (time.called("step") and latest < DAY)
    ):
        return "days" if time.called("days?") else "hours", f"By the column's name: {every}"
    return "seconds", every if latest >= DAY else f"Check the unit: {every}"


def seconds_of(time: ColumnSample) -> Doubles | None:
    """Or any other numbers in the times' order."""
    return time.dates if time.numbers is None else time.numbers
