"""What a column is good for, judged by its name and its first rows."""

import re

import numpy as np

from features.definitions import SINCE
from features.rows import Doubles
from features.values import flag_of, is_concealed
from ingest.drafting import names
from ingest.drafting.samples import ColumnSample
from ingest.leaks import LeakTest

_MOST_CATEGORIES = 200
DATE = "a date, which would never come again"
LEAK = "gives the label away"


def rank_as_label(column: ColumnSample) -> tuple[object, ...]:
    named = column.called(names.LABEL) and len(column.present) <= 6
    is_flag = named and column.read(flag_of) is not None
    return (
        is_flag or (named and column.called(r"\w*fraud\w*")),
        is_flag,
        column.called(r"\w*fraud\w*"),
        -len(column.name),
    )


def rank_as_id(column: ColumnSample, repeats: bool) -> tuple[object, ...]:
    """One that is named as the transaction's stays the id though it repeats, as that is a fault to mend."""
    someones = column.called(f"{names.PERSON}|{names.SHARED}|{names.CARD}")
    named = not someones and column.called(f"^({names.ID})$|({names.EVENT}) ?({names.ID})")
    is_code = column.whole or (column.numbers is None and column.dates is None and not column.holds_words)
    is_key = column.called(f"{names.ID}|{names.EVENT}|{names.PERSON}") or column.numbers is None
    unique = column.uniqueness > 0.9 if named else column.uniqueness == 1 and not repeats
    is_place = column.called(f"{names.SHARED}|{names.PAYEE}|{names.DEVICE}|{names.TIME}") and not named
    able = unique and is_code and is_key and not (is_place or is_secret(column) or _is_personal(column))
    return able, not someones, column.called(names.ID), column.called(names.EVENT)


def rank_as_client(column: ColumnSample, id_is_a_persons: bool) -> tuple[object, ...]:
    """Never the payee. A column with a new value on every row would have no history."""
    is_code = (
        column.present and (column.whole or column.numbers is None) and not column.name.startswith(SINCE)
    )
    person, card = column.called(names.PERSON), column.called(names.CARD) or is_secret(column)
    named = column.called(f"{names.ID}|fingerprint") or is_secret(column)
    is_whole_name = column.called(f"^(name )?({names.PERSON}|{names.CARD})$")
    is_another = column.called(f"{names.PAYEE}|{names.CODE}|age|count|since|brand|network") or (
        column.called(f"{names.SHARED}|{names.DEVICE}|{names.ADDRESS}") and not (person or card)
    )
    is_named_so = (person or card) and (named or is_whole_name or len(column.present) > 20)
    could_be = not id_is_a_persons and (named or column.numbers is None) and len(column.present) > 50
    able = is_code and not is_another and (is_named_so or (could_be and column.uniqueness < 0.5))
    if column.holds_words and column.called(names.ADDRESS):
        able = False
    # pandas marks the second column of a name, which is the payee's.
    is_second = re.search(r"\.\d$", column.name)
    usable = column.filled > 0.8 or not is_named_so
    return (
        bool(able),
        is_named_so,
        column.uniqueness < 1,
        usable,
        not rank_as_own_card(column)[0],
        named,
        person,
        not (person and card),
        not is_second,
        column.uniqueness,
    )


def rank_as_own_card(column: ColumnSample) -> tuple[object, ...]:
    """A card's number within its user, which tells nobody by itself."""
    named = column.called(f"^({names.CARD})( (index|idx|seq\\w*|{names.ID}))?$")
    return (named and column.whole and all(len(value) <= 2 for value in column.present),)


def is_link(column: ColumnSample) -> bool:
    if not (column.whole or column.numbers is None) or column.name.startswith(SINCE):
        return False
    if (many := len(column.present) > _MOST_CATEGORIES) and column.uniqueness == 1:
        return False
    if column.holds_ips or column.holds_emails:
        return True
    if column.called(f"{names.SHARED}|{names.PERSON}|{names.CARD}") and (
        column.called(f"{names.ID}|fingerprint") or is_secret(column)
    ):
        return True
    wordy = column.numbers is None and not (column.long and column.called(names.CODE))
    known = column.called(f"{names.SHARED}|{names.DEVICE}|{names.ADDRESS}|{names.CARD}") and wordy
    return many and (known or ((wordy or column.called("id")) and column.uniqueness < 0.5))


def is_named_as_code(column: ColumnSample) -> bool:
    quantity = column.called(f"{names.AMOUNT}|{names.MONEY}|balance")
    return (
        column.called(f"{names.ID}|{names.PERSON}|{names.CARD}|{names.SHARED}|{names.CODE}") and not quantity
    )


def is_long_code(column: ColumnSample) -> bool:
    """By its name, or as numbers of one length that come again, which quantities seldom are."""
    if not column.long:
        return False
    alike = len(set(map(len, column.present))) == 1 and column.uniqueness < 0.5
    return alike or column.called(f"{names.CODE}|id")


def is_plain_category(column: ColumnSample) -> bool:
    """Free text and accounts may tell a person, and an alert is read by many."""
    may_tell = (column.holds_words or column.called(names.PERSON)) and not column.called(names.CODE)
    return len(column.present) > 1 and not (may_tell and len(column.present) > 20)


def is_prose(column: ColumnSample) -> bool:
    repeated_code = is_long_code(column) and column.uniqueness < 0.5
    return column.numbers is None and len(column.present) > _MOST_CATEGORIES and not repeated_code


def is_secret(column: ColumnSample) -> bool:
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


def why_unfit(column: ColumnSample, seconds: Doubles | None, label: ColumnSample | None) -> str | None:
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
        return DATE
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
