"""A first profile for a user's file, guessed from its columns' names and first rows."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from features.clock import Clock
from features.dates import Dates
from features.definitions import SINCE
from features.errors import BadInput
from features.profile import BUILT_IN, load_profile
from features.rows import Doubles
from features.values import Rounded, flag_of, is_concealed
from ingest.drafting import names
from ingest.drafting.money import currency_lines, rank_as_amount
from ingest.drafting.samples import ColumnSample, sample
from ingest.drafting.signals import draft_signals
from ingest.drafting.starters import Starter
from ingest.drafting.times import rank_as_time, seconds_of, time_format, time_parts
from ingest.drafting.toml_text import quoted
from ingest.files.locations import Files
from ingest.files.sources import find_sources
from ingest.files.table import Table
from ingest.leaks import LeakTest
from ingest.spellings import fold

_MOST_CATEGORIES = 200
_DATE = "a date, which would never come again"
LEAK = "gives the label away"


@dataclass(frozen=True)
class Stated:
    """What the first rows cannot show."""

    encoding: str | None = None
    dates: Dates = field(default_factory=Dates)
    unfit: Mapping[str, str] = field(default_factory=dict)
    """Columns to leave out, each with the reason."""


def draft(files: Files, identity: Path | None = None) -> str:
    """A valid profile as commented TOML. It quotes no value of the file but its currencies."""
    return draft_with_starters(files, identity)[0]


def draft_with_starters(
    files: Files, identity: Path | None = None, stated: Stated = Stated()
) -> tuple[str, list[Starter]]:
    sources, built_in = find_sources(files, identity), load_profile()
    table = Table(sources.transactions, encoding=stated.encoding)
    if {*map(fold, built_in.roles - {built_in.label})} <= {*map(fold, table.places)}:
        return _reading_lines(stated.encoding, Dates()) + BUILT_IN.read_text(encoding="utf-8"), []
    table.set_clock(Clock("datetime", stated.dates), table.places)
    free = sample(table, list(table.places))
    if archived := sources.archive and sources.archive.profile:
        free = [column for column in free if column.name not in archived.definitions.readings]
    for column in filter(_is_named_as_code, free):
        if column.rounded:
            raise BadInput(f"{table.name}: {column.name} has a value with E+ in it, {Rounded()}.")

    def claim(rank: Callable[[ColumnSample], tuple[object, ...]]) -> ColumnSample | None:
        """The free column that ranks first. A rank starts with whether the column can serve at all."""
        if best := max((column for column in free if rank(column)[0]), key=rank, default=None):
            free.remove(best)
        return best

    label = claim(_as_label)
    time = max((column for column in free if rank_as_time(column)[0]), key=rank_as_time, default=None)
    if parts := time_parts(free, time):
        table.join_columns(name := _new_name("date_time", table), [part.name for part in parts])
        (time,) = sample(table, [name])
    free = [column for column in free if column is not time and column not in parts]
    amount = claim(lambda column: rank_as_amount(column, free))
    if not time or not amount:
        role = "the amount" if time else "the time"
        raise BadInput(f"{table.name}: no column looks like {role}. See docs/own-data.md for what it needs.")
    currency, seconds = currency_lines(amount, free), seconds_of(time)
    id_ = claim(lambda column: _as_id(column, column.name in stated.unfit))
    # A column that repeats too much for an id may still tell who pays.
    unfit = {name: why for name, why in stated.unfit.items() if why}
    ignored = {own.name: why for own in free if (why := unfit.get(own.name) or _unfit(own, seconds, label))}
    dated, free = free, [column for column in free if column.name not in ignored]
    payer = claim(lambda column: _as_client(column, bool(id_ and id_.called(names.PERSON))))
    client = [payer, *filter(None, [claim(_as_own_card)])] if payer else []
    late = []
    if sources.identities and id_:
        identities = Table(sources.identities, [id_.name], encoding=stated.encoding)
        identities.need([id_.name], "Identities are joined by it.")
        late = [column for column in sample(identities, list(identities.places)) if column.name not in table]
    ignored |= {own.name: why for own in late if (why := unfit.get(own.name) or _unfit(own, None, None))}
    rest = [column for column in free + late if column.name not in ignored]
    links = list(filter(_is_link, rest))
    others = [column for column in rest if column not in links]
    ignored |= {column.name: "text that seldom repeats" for column in others if _is_prose(column)}
    inputs = [column for column in others if column.name not in ignored]
    categorical = [
        column for column in inputs if column.numbers is None or _is_secret(column) or _is_long_code(column)
    ]
    coded = [
        column
        for column in inputs
        if column not in categorical and column.whole and column.called(f"{names.CODE}|id")
    ]
    secret = [column for column in (*client, *rest) if _is_secret(column)]
    shown = [column for column in categorical if column not in secret and _is_plain_category(column)][:3]
    dates = [column for column in dated if ignored.get(column.name) == _DATE]
    taken = {*table.places, time.name, *(column.name for column in late)}
    signals, starters = (
        draft_signals(time, amount, payer, links, inputs, dates, secret, taken)
        if seconds is not None
        else ("", [])
    )
    lines = [
        f"# A draft from the first {len(time.codes):,} rows. Every line is a guess: check it.",
        "# Any column that is not named here is a numeric input.",
        f"id = {quoted(id_.name)}" if id_ else "# No column tells the rows apart, so they are numbered.",
        f"time = {quoted(time.name)}" + (f"\ntime_columns = {_array(parts)}" if parts else ""),
        'time_format = "{}"  # {}'.format(*time_format(time)),
        _reading_lines(stated.encoding, table.clock.dates) + f"amount = {quoted(amount.name)}{currency}",
        f"label = {quoted(label.name)}"
        if label
        else f'label = "{_new_name("label", table)}"  # No column looks like one, and training needs it.',
        "",
        "# Who pays. History is kept for each client, and the partition key must be one of its columns.",
        f"client = {_array(client)}\npartition_key = {quoted(client[0].name)}"
        if client
        else "# No column tells who has paid before, so each transaction is a client of its own.",
    ]
    text = f"""\
{"\n".join(lines)}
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


def _new_name(name: str, table: Table) -> str:
    """One that no spelling of a column can be taken for."""
    return _new_name(f"{name}2", table) if fold(name) in map(fold, table.places) else name


def _reading_lines(encoding: str | None, dates: Dates) -> str:
    zone = None if dates.zone == "UTC" else dates.zone
    settings = {
        "encoding": encoding,
        "date_order": dates.order,
        "time_pattern": dates.pattern,
        "time_zone": zone,
    }
    return "".join(f"{name} = {quoted(value)}\n" for name, value in settings.items() if value)


def _as_label(column: ColumnSample) -> tuple[object, ...]:
    named = column.called(names.LABEL) and len(column.present) <= 6
    is_flag = named and column.read(flag_of) is not None
    return (
        is_flag or (named and column.called(r"\w*fraud\w*")),
        is_flag,
        column.called(r"\w*fraud\w*"),
        -len(column.name),
    )


def _as_id(column: ColumnSample, repeats: bool) -> tuple[object, ...]:
    """One that is named as the transaction's stays the id though it repeats, as that is a fault to mend."""
    someones = column.called(f"{names.PERSON}|{names.SHARED}|{names.CARD}")
    named = not someones and column.called(f"^({names.ID})$|({names.EVENT}) ?({names.ID})")
    is_code = column.whole or (column.numbers is None and column.dates is None and not column.holds_words)
    is_key = column.called(f"{names.ID}|{names.EVENT}|{names.PERSON}") or column.numbers is None
    unique = column.uniqueness > 0.9 if named else column.uniqueness == 1 and not repeats
    is_place = column.called(f"{names.SHARED}|{names.PAYEE}|{names.DEVICE}|{names.TIME}") and not named
    able = unique and is_code and is_key and not (is_place or _is_secret(column) or _is_personal(column))
    return able, not someones, column.called(names.ID), column.called(names.EVENT)


def _as_client(column: ColumnSample, id_is_a_persons: bool) -> tuple[object, ...]:
    """Never the payee. A column with a new value on every row would have no history."""
    is_code = (
        column.present and (column.whole or column.numbers is None) and not column.name.startswith(SINCE)
    )
    person, card = column.called(names.PERSON), column.called(names.CARD) or _is_secret(column)
    named = column.called(f"{names.ID}|fingerprint") or _is_secret(column)
    is_whole_name = column.called(f"^(name )?({names.PERSON}|{names.CARD})$")
    is_another = column.called(f"{names.PAYEE}|{names.CODE}|age|count|since|brand|network") or (
        column.called(f"{names.SHARED}|{names.DEVICE}|{names.ADDRESS}") and not (person or card)
    )
    is_named_so = (person or card) and (named or is_whole_name or len(column.present) > 20)
    could_be = not id_is_a_persons and (named or column.numbers is None) and len(column.present) > 50
    able = is_code and not is_another and (is_named_so or (could_be and column.uniqueness < 0.5))
    if column.holds_words and column.called(names.ADDRESS):
        able = False
    usable = column.filled > 0.8 or not is_named_so
    return (
        bool(able),
        is_named_so,
        column.uniqueness < 1,
        usable,
        not _as_own_card(column)[0],
        named,
        person,
        not (person and card),
        not re.search(
            r"\.\d$", column.name
        ),  # pandas marks the second column of a name, which is the payee's.
        column.uniqueness,
    )


def _as_own_card(column: ColumnSample) -> tuple[object, ...]:
    """A card's number within its user, which tells nobody by itself."""
    named = column.called(f"^({names.CARD})( (index|idx|seq\\w*|{names.ID}))?$")
    return (named and column.whole and all(len(value) <= 2 for value in column.present),)


def _is_link(column: ColumnSample) -> bool:
    if not (column.whole or column.numbers is None) or column.name.startswith(SINCE):
        return False
    if (many := len(column.present) > _MOST_CATEGORIES) and column.uniqueness == 1:
        return False
    if column.holds_ips or column.holds_emails:
        return True
    if column.called(f"{names.SHARED}|{names.PERSON}|{names.CARD}") and (
        column.called(f"{names.ID}|fingerprint") or _is_secret(column)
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


def _is_plain_category(column: ColumnSample) -> bool:
    """Free text and accounts may tell a person, and an alert is read by many."""
    may_tell = (column.holds_words or column.called(names.PERSON)) and not column.called(names.CODE)
    return len(column.present) > 1 and not (may_tell and len(column.present) > 20)


def _is_prose(column: ColumnSample) -> bool:
    repeated_code = _is_long_code(column) and column.uniqueness < 0.5
    return column.numbers is None and len(column.present) > _MOST_CATEGORIES and not repeated_code


def _is_secret(column: ColumnSample) -> bool:
    named = column.called(names.SECRET) and len(column.present) > 2
    hashed = bool(column.present) and all(is_concealed(str(value)) for value in column.present[:20])
    is_address = column.called(names.ADDRESS) and column.holds_words and len(column.present) > 10
    is_phone = column.called(names.PHONE) and column.mostly(re.compile(r"[-+(). \d]{7,}").fullmatch)
    return (
        named
        or hashed
        or column.holds_cards
        or column.holds_emails
        or column.holds_ibans
        or is_address
        or is_phone
    )


def _is_personal(column: ColumnSample) -> bool:
    if column.called(names.THING) or len(column.present) <= 5:
        return False
    is_someone = column.called(f"^({names.PERSON}|{names.PAYEE})$") and column.holds_words
    has_no_digits = column.mostly(lambda text: not any(map(str.isdigit, text)))
    return (
        column.called(names.NEVER_KEPT)
        or (has_no_digits and (is_someone or column.called(names.OWN_NAME)))
        or (column.called(names.OWN_NAME) and column.holds_words)
    )


def _unfit(column: ColumnSample, seconds: Doubles | None, label: ColumnSample | None) -> str | None:
    """Why the model must not learn from the column, if so."""
    if column.nested:
        return "holds lists"
    if _is_personal(column):
        return "personal"
    if label and (labels := label.read(flag_of)) is not None and _tells(column, labels):
        return LEAK
    if column.called(names.OUTCOME) and not column.called(names.EARLIER):
        return "seems to be known only after the payment"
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
