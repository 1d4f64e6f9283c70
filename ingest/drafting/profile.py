"""A first profile for a user's file, guessed from its columns' names and first rows."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from features.clock import DAY, TimeFormat, like_serial_dates
from features.definitions import SINCE
from features.errors import BadInput
from features.profile import BUILT_IN, load_profile
from features.rows import Doubles
from features.values import Rounded, is_concealed
from ingest.drafting import names
from ingest.drafting.samples import ColumnSample, sample
from ingest.drafting.signals import draft_signals
from ingest.drafting.starters import Starter
from ingest.drafting.toml_text import quoted
from ingest.files.sources import find_sources
from ingest.files.table import Table
from ingest.leaks import LeakTest
from ingest.spellings import fold

_MOST_CATEGORIES = 200
_DATE = "a date, which would never come again"


def draft(path: Path, identity: Path | None = None) -> str:
    """A valid profile as commented TOML. It quotes no value of the file."""
    return draft_with_starters(path, identity)[0]


def draft_with_starters(path: Path, identity: Path | None = None) -> tuple[str, list[Starter]]:
    sources = find_sources(path, identity)
    table, twin, built_in = Table(sources.transactions), sources.identities, load_profile()
    if {*map(fold, built_in.roles - {built_in.label})} <= {*map(fold, table.places)}:
        return BUILT_IN.read_text(encoding="utf-8"), []
    free = sample(table)
    if archived := sources.archive and sources.archive.profile:
        free = [column for column in free if column.name not in archived.definitions.readings]
    for column in filter(_is_named_as_code, free):
        if column.rounded:
            raise BadInput(f"{table.name}: {column.name} has a value with E+ in it, {Rounded()}.")

    def claim(role: str, rank: Callable[[ColumnSample], tuple[object, ...]]) -> ColumnSample:
        """The free column that ranks first. A rank starts with whether the column can serve at all."""
        if not (able := [column for column in free if rank(column)[0]]):
            raise BadInput(
                f"{table.name}: no column looks like {role}. See docs/own-data.md for what it needs."
            )
        free.remove(best := max(able, key=rank))
        return best

    label = claim("the label", _as_label) if any(_as_label(column)[0] for column in free) else None
    time = claim("the time", _as_time)
    amount = claim("the amount", _as_amount)
    id_ = claim("an id, with another value on every row", _as_id)
    seconds = time.dates if time.numbers is None else time.numbers
    ignored = {column.name: why for column in free if (why := _unfit(column, seconds, label))}
    dated, free = free, [column for column in free if column.name not in ignored]
    client = claim("a customer, an account or a card", _as_client)
    late = []
    if twin:
        identities = Table(twin, [id_.name])
        identities.need([id_.name], "Identities are joined by it.")
        late = [column for column in sample(identities) if column.name not in table]
    ignored |= {column.name: why for column in late if (why := _unfit(column, None, None))}
    rest = [column for column in free + late if column.name not in ignored]
    links = list(filter(_is_link, rest))
    ignored |= {
        column.name: "text that seldom repeats"
        for column in rest
        if _is_prose(column) and column not in links
    }
    inputs = [column for column in rest if column not in links and column.name not in ignored]
    categorical = [
        column for column in inputs if column.numbers is None or _is_secret(column) or _is_long_code(column)
    ]
    coded = [
        column
        for column in inputs
        if column not in categorical and column.whole and column.called(f"{names.CODE}|id")
    ]
    secret = [column for column in (client, *rest) if _is_secret(column)]
    shown = [column for column in categorical if column not in secret][:3]
    dates = [column for column in dated if ignored.get(column.name) == _DATE]
    taken = {*table.places, *(column.name for column in late)}
    signals, starters = (
        draft_signals(time, amount, client, links, inputs, dates, secret, taken)
        if seconds is not None
        else ("", [])
    )
    unlabelled = "" if label else "  # No column looks like a label, and training needs one."
    undated = "" if seconds is not None else "  # Save the times in the form 2018-04-01 13:30:00."
    if _time_format(time) == "spreadsheet":
        undated = "  # These look like a spreadsheet's serial dates, which count days."
    elif time.numbers is not None and np.nanmax(time.numbers) < DAY:
        undated = "  # If these count hours or days, turn them into seconds first."
    text = f"""\
# A draft from the first {len(id_.codes):,} rows. Every line is a guess: check it.
# Any column that is not named here is a numeric input.
id = {quoted(id_.name)}
time = {quoted(time.name)}{undated}
time_format = "{_time_format(time)}"  # seconds, epoch, epoch_ms, spreadsheet or datetime
amount = {quoted(amount.name)}
label = {quoted(label.name if label else "label" + "_" * ("label" in table))}{unlabelled}

# Who pays. History is kept for each client, and the partition key must be one of its columns.
client = {_array([client])}
partition_key = {quoted(client.name)}
# History restarts after a gap of this length.
horizon = "180d"
# What transactions may share. Fraud reported on a link counts against its later transactions.
links = [{", ".join(_array([link]) for link in links)}]

# Inputs that are categories, written as text and as numbers.
categorical = {_array(categorical)}
coded = {_array(coded)}
# Columns that come apart from the transaction, and perhaps after it.
identity = {_array(late)}
# Shown in each alert.
show = {_array(shown)}
# Kept only as a keyed hash. With any, every command needs FRAUDLINE_SECRET_KEY.
secret = {_array(secret)}
# Never learned from. Add whatever is known only after a payment has been decided.
ignored = {_reasons(ignored)}
{signals}"""
    return text, starters


def _as_label(column: ColumnSample) -> tuple[object, ...]:
    flag = column.numbers is not None and set(column.present) <= {"0", "1", "T", "F"}
    named = column.called(names.LABEL) and len(column.present) <= 3
    return named, flag, column.called(r"\w*fraud\w*"), -len(column.name)


def _as_time(column: ColumnSample) -> tuple[object, ...]:
    dated, named = column.dates is not None, column.called(names.TIME)
    return (
        bool(column.present) and (dated or named),
        None not in column.values,
        not column.called(names.BEGINNING),
        column.uniqueness > 0.1,
        dated,
        column.numbers is not None,
        column.uniqueness,
    )


def _as_amount(column: ColumnSample) -> tuple[object, ...]:
    named = column.called(names.AMOUNT), column.called(names.MONEY)
    able = named[0] or (column.numbers is not None and (named[1] or not column.whole))
    return able, *named, column.numbers is not None, None not in column.values


def _as_id(column: ColumnSample) -> tuple[object, ...]:
    able = column.uniqueness > 0.9 and (column.whole or column.numbers is None) and not _is_secret(column)
    return (
        able,
        not column.called(f"{names.PERSON}|{names.SHARED}"),
        column.called(names.ID),
        column.called(names.EVENT),
    )


def _as_client(column: ColumnSample) -> tuple[object, ...]:
    able = column.present and (column.whole or column.numbers is None) and not column.name.startswith(SINCE)
    person, card = column.called(names.PERSON), column.called(names.CARD) or _is_secret(column)
    named = column.called(names.ID) or _is_secret(column)
    return bool(able), (person or card) and named, person and named, person or card, named, column.uniqueness


def _is_link(column: ColumnSample) -> bool:
    if not (column.whole or column.numbers is None) or column.name.startswith(SINCE):
        return False
    many = len(column.present) > _MOST_CATEGORIES
    if column.holds_ips or column.holds_emails:
        return True
    if column.called(f"{names.SHARED}|{names.PERSON}|{names.CARD}") and (
        column.called(names.ID) or _is_secret(column)
    ):
        return True
    wordy = column.numbers is None and not (column.long and column.called(names.CODE))
    known = column.called(f"{names.SHARED}|{names.DEVICE}|{names.ADDRESS}|{names.CARD}") and wordy
    return many and (known or ((wordy or column.called("id")) and column.uniqueness < 0.5))


def _is_named_as_code(column: ColumnSample) -> bool:
    quantity = column.called(f"{names.AMOUNT}|{names.MONEY}|balance")
    return (
        column.called(f"{names.ID}|{names.PERSON}|{names.CARD}|{names.SHARED}|{names.CODE}") and not quantity
    )


def _is_long_code(column: ColumnSample) -> bool:
    """By its name, or as numbers of one length that come again, which quantities seldom are."""
    if not column.long:
        return False
    alike = len(set(map(len, column.present))) == 1 and column.uniqueness < 0.5
    return alike or column.called(f"{names.CODE}|id")


def _is_prose(column: ColumnSample) -> bool:
    repeated_code = _is_long_code(column) and column.uniqueness < 0.5
    return column.numbers is None and len(column.present) > _MOST_CATEGORIES and not repeated_code


def _is_secret(column: ColumnSample) -> bool:
    named = column.called(names.SECRET) and len(column.present) > 2
    hashed = bool(column.present) and all(is_concealed(str(value)) for value in column.present[:20])
    return named or hashed or column.holds_cards or column.holds_emails


def _unfit(column: ColumnSample, seconds: Doubles | None, label: ColumnSample | None) -> str | None:
    """Why the model must not learn from the column, if so."""
    if column.nested:
        return "holds lists"
    if column.called(names.NEVER_KEPT) and len(column.present) > 5:
        return "personal"
    if label and label.numbers is not None and _tells(column, label.numbers):
        return "gives the label away"
    if column.dates is not None or _is_epoch_date(column):
        return _DATE
    if column.mostly_dates:
        return "dates, and some text that is no date"
    if seconds is not None and column.numbers is not None and None not in column.values:
        rising = (np.diff(column.numbers[np.lexsort((column.numbers, seconds))]) >= 0).all()
        if rising and (len(column.present) > 10 or column.called(names.TIME)):
            return "restates the time"
    return None


def _is_epoch_date(column: ColumnSample) -> bool:
    named = column.called(names.BEGINNING) or column.called("created")
    return (
        named
        and column.numbers is not None
        and bool(column.present)
        and float(np.nanmedian(column.numbers)) > 5e8
    )


def _tells(column: ColumnSample, labels: Doubles) -> bool:
    """Whether `train` would refuse the column. With too few frauds to test it, its name decides."""
    if min((labels == 1).sum(), (labels == 0).sum()) < 5:
        return column.called(r"\w*fraud\w*|chargeback")
    # That test needs dozens of frauds. A column with one value on just the honest rows shows with fewer.
    usual = np.bincount(column.codes[labels == 0]).argmax()
    if (column.codes[labels == 0] == usual).all() and (column.codes[labels == 1] != usual).all():
        return True
    if column.numbers is not None:
        return LeakTest(labels).by_size(column.numbers)
    missing = np.array([value is None for value in column.values])
    return LeakTest(labels).by_category(np.where(missing[column.codes], 0, column.codes + 1))


def _time_format(time: ColumnSample) -> TimeFormat:
    if time.numbers is None:
        return "datetime"
    if like_serial_dates(time.numbers):
        return "spreadsheet"
    latest = np.nanmax(time.numbers)
    return "epoch_ms" if latest > 1e11 else "epoch" if latest > 5e8 else "seconds"


def _array(columns: Iterable[ColumnSample]) -> str:
    items = [quoted(column.name) for column in columns]
    return (
        f"[{', '.join(items)}]"
        if len("".join(items)) < 80
        else "[\n" + "".join(f"  {item},\n" for item in items) + "]"
    )


def _reasons(ignored: Mapping[str, str]) -> str:
    lines = "".join(f"  {quoted(name)},  # {why}\n" for name, why in ignored.items())
    return f"[\n{lines}]" if lines else "[]"
