"""The `[derived]` and `[signals]` of a draft: what fraud teams would make of such columns."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

from features.families.signal_wording import plural
from ingest.drafting import names
from ingest.drafting.samples import ColumnSample
from ingest.drafting.starters import Starter
from ingest.drafting.toml_text import in_sql, quoted

Columns = Sequence[ColumnSample]
_MOST_KEYS = 8


@dataclass(frozen=True)
class _Key:
    name: str
    """The column, or the derived one."""
    noun: str
    is_hub: bool = False
    """Whether many payers share it as a matter of course, as they do a merchant."""
    is_fleeting: bool = False
    """Whether an honest payer often has a new one, as with an IP address."""
    is_device: bool = False

    @property
    def place(self) -> str:
        return f"{'at' if self.is_hub else 'on'}_{self.noun}"


@dataclass(frozen=True)
class _Newcomers:
    """For one key and window, the names of two counts and of their ratio."""

    payments: str
    new: str
    share: str


class _Draft:
    def __init__(self, taken: Collection[str]) -> None:
        self._taken = set(taken)
        self._lines: dict[str, list[str]] = {"derived": [], "signals": []}
        self.starters: list[Starter] = []

    def derive(self, name: str, expression: str, comment: str) -> str:
        return self._add("derived", name, quoted(expression), comment)

    def signal(self, name: str, comment: str, by: Sequence[str], **settings: str) -> str:
        measure, *others = (f"{key} = {quoted(value)}" for key, value in settings.items())
        parts = [measure, f"by = [{', '.join(map(quoted, by))}]", *others]
        return self._add("signals", name, f"{{ {', '.join(parts)} }}", comment)

    def _add(self, table: str, name: str, value: str, comment: str) -> str:
        """Returns the name, which may have had to change."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._lines[table].append(f"{name} = {value}  # {comment}\n")
        return name

    def text(self) -> str:
        derived, signals = ("".join(lines) for lines in self._lines.values())
        return (
            f"\n# Values worked out for each transaction, in a subset of SQL.\n[derived]\n{derived}"
            "\n# Counts and the like over the transaction and the earlier ones on a key. Each key costs "
            f"room in Redis, and\n# `train` tells which signals earn their keep.\n[signals]\n{signals}"
        )


def draft_signals(
    time: ColumnSample,
    amount: ColumnSample,
    client: ColumnSample | None,
    links: Columns,
    inputs: Columns,
    dates: Columns,
    secret: Columns,
    taken: Collection[str],
) -> tuple[str, list[Starter]]:
    """The two tables, and rules that would read them."""
    draft, paid = _Draft(taken), in_sql(amount.name)
    columns = [*filter(None, [client]), *links]
    _derive_from_columns(draft, time, paid, columns, inputs, [d for d in dates if d not in secret])
    if not client:
        _with_no_payer(draft, links)
        return draft.text(), draft.starters
    card = next((own for own in (client, *links) if _is_card(own)), client)
    payer = _Key(card.name, _noun(card))
    is_odd = draft.derive(
        "odd_amount", '"history:client:amount_to_mean" > 2.5', "far above the client's mean"
    )
    _spending(draft, payer, paid, is_odd)
    uses = draft.signal(
        f"uses_of_{payer.noun}", f"1 for a {payer.noun} that was never seen", [payer.name], count="*"
    )
    draft.signal(f"{payer.noun}_age", "seconds since it was first seen", [payer.name], since="first")
    is_new = draft.derive(f"new_{payer.noun}", f"{uses} = 1", f"the {payer.noun} was never seen before")
    keys = _shared_keys(draft, client, card, links, inputs)[:_MOST_KEYS]
    hubs, personal = ([key for key in keys if key.is_hub == wanted] for wanted in (True, False))
    for key in personal:
        _, week = _new_payers(draft, key, payer, is_new, ("1h", "7d"))
        draft.starters.append(
            Starter(
                f"new {plural(payer.noun)} on one {key.noun}",
                f"One {key.noun} tries many {plural(payer.noun)} never seen before, and few others.",
                week.new,
                plural(key.noun),
                f"{week.share} >= 0.9",
                "decline" if key.is_device else "review",
            )
        )
        _many_payers(draft, key, payer, hubs[:1])
    for key in hubs:
        minutes, _ = _new_payers(draft, key, payer, is_new, ("10m", "1h"))
        if key is hubs[0]:
            why = f"Card testing brings a rush of {plural(payer.noun)} that were never seen. So does a sale."
            name = f"rush of new {plural(payer.noun)} at one {key.noun}"
            draft.starters.append(
                Starter(name, why, minutes.new, plural(key.noun), f"{minutes.share} >= 0.9", at_hub=True)
            )
            draft.signal(
                f"odd_{key.place}_14d",
                "its frauds may be stolen cards'",
                [key.name],
                count="*",
                within="14d",
                where=is_odd,
            )
            _card_testing(draft, key, minutes.payments, personal[:2], is_new, paid)
    countries = [_Key(column.name, _noun(column)) for column in inputs if column.called(names.COUNTRY)]
    _novelty(draft, [key for key in personal if not key.is_fleeting] + countries[:1], payer)
    return draft.text(), sorted(draft.starters, key=lambda own: (own.at_hub, own.action != "decline"))


def _with_no_payer(draft: _Draft, links: Columns) -> None:
    """Every payment is then a stranger's, so plain counts stand for those of new payers."""
    for column in links[:_MOST_KEYS]:
        by, noun = [column.name], _noun(column)
        hourly = draft.signal(f"payments_on_{noun}_1h", "a burst of payments", by, count="*", within="1h")
        draft.signal(f"uses_of_{noun}", f"1 for a {noun} that was never seen", by, count="*")
        draft.signal(f"{noun}_idle", "seconds since it was last seen", by, since="latest")
        if not column.called(names.PAYEE):
            why = f"One {noun} pays again and again."
            draft.starters.append(Starter(f"burst on one {noun}", why, hourly, plural(noun)))


def _is_card(column: ColumnSample) -> bool:
    return column.holds_cards or (
        column.called(names.CARD) and not column.called(f"{names.BIN}|{names.CODE}")
    )


def _derive_from_columns(
    draft: _Draft, time: ColumnSample, paid: str, keys: Columns, inputs: Columns, dates: Columns
) -> None:
    for date in (column for column in dates if not column.called(names.AFTERWARDS)):
        draft.derive(f"since_{_noun(date)}", f"{in_sql(time.name)} - {in_sql(date.name)}", "in seconds")
    numbers = [column for column in inputs if column.numbers is not None]
    norths, easts = (
        [c for c in numbers if c.called(pattern)] for pattern in (names.LATITUDE, names.LONGITUDE)
    )
    for one, other in combinations(list(zip(norths, easts, strict=False))[:3], 2):
        places = ", ".join(in_sql(column.name) for column in (*one, *other))
        draft.derive(f"km_to_{_noun(other[0])}", f"distance({places})", "between two places")
    for balance in (c for c in numbers if c.called(names.BALANCE) and not c.called(names.AFTERWARDS)):
        draft.derive(
            f"share_of_{_noun(balance)}", f"{paid} / {in_sql(balance.name)}", "1 empties the account"
        )
    for email in (column for column in (*keys, *inputs) if column.holds_emails):
        draft.derive(f"{_noun(email)}_domain", f"domain({in_sql(email.name)})", "what follows the @")


def _shared_keys(
    draft: _Draft, client: ColumnSample, card: ColumnSample, links: Columns, inputs: Columns
) -> list[_Key]:
    """What an attacker may use with many cards. A column that only restates the client is no such thing."""
    keys = []
    for column in (own for own in links if own is not card and not own.called(names.BIN)):
        personal = f"{names.DEVICE}|{names.IP}|{names.ADDRESS}|{names.CONTACT}|{names.PERSON}"
        is_personal = column.called(personal) or column.holds_ips or column.holds_emails
        varies, shared = column.varies_within(client), client.varies_within(column)
        is_hub = column.called(names.MERCHANT) or (shared > 0.5 and not is_personal)
        if varies > 0.02 or ((is_personal or is_hub) and (shared > 0.005 or client.uniqueness > 0.2)):
            is_ip = column.holds_ips or column.called(names.IP)
            keys.append(
                _Key(column.name, _noun(column), is_hub, is_ip, column.called(names.DEVICE) and not is_ip)
            )
    if issuer := next((column for column in (*links, *inputs) if column.called(names.BIN)), None):
        keys.append(_Key(issuer.name, _noun(issuer), is_hub=True))
    elif card.holds_cards:
        keys.append(
            _Key(
                draft.derive("bin", f"prefix({in_sql(card.name)}, 6)", "the card's issuer"),
                "bin",
                is_hub=True,
            )
        )
    # Merchants come before the other hubs, and IP addresses and devices before the other keys.
    first = {c.name for c in links if c.holds_ips or c.called(f"{names.MERCHANT}|{names.IP}|{names.DEVICE}")}
    return sorted(keys, key=lambda key: key.name not in first)


def _spending(draft: _Draft, payer: _Key, paid: str, is_odd: str) -> None:
    by = [payer.name]
    hourly, _ = (
        draft.signal(
            f"payments_of_{payer.noun}_{window}", "a burst of payments", by, count="*", within=window
        )
        for window in ("1h", "1d")
    )
    why = f"A thief pays again and again, before the {payer.noun} is stopped."
    draft.starters.append(Starter(f"burst on one {payer.noun}", why, hourly, plural(payer.noun)))
    for window in ("1h", "1d"):
        draft.signal(
            f"mean_of_{payer.noun}_{window}", "what it has paid lately", by, mean=paid, within=window
        )
    honest = f"NOT coalesce({is_odd}, FALSE)"
    usual = draft.signal(
        f"usual_of_{payer.noun}",
        "its mean amount, but for odd ones",
        by,
        mean=paid,
        within="30d",
        where=honest,
    )
    draft.derive("times_the_usual", f"{paid} / {usual}", "a thief cannot raise this mean")
    draft.signal(
        f"odd_of_{payer.noun}_7d", "a stolen card makes several", by, count="*", within="7d", where=is_odd
    )
    draft.signal(f"spent_by_{payer.noun}_1d", "a spending spree", by, sum=paid, within="1d")
    draft.signal(f"most_of_{payer.noun}_1d", "its largest payment lately", by, max=paid, within="1d")


def _new_payers(
    draft: _Draft, key: _Key, payer: _Key, is_new: str, windows: Sequence[str]
) -> list[_Newcomers]:
    by, payers, drafted = [key.name], plural(payer.noun), []
    for window in windows:
        name = f"{key.place}_{window}"
        every = draft.signal(f"payments_{name}", "how busy it is", by, count="*", within=window)
        new = draft.signal(
            f"new_{payers}_{name}", f"{payers} never seen before", by, count="*", within=window, where=is_new
        )
        share = draft.derive(
            f"new_share_{name}", f"{new} / {every}", f"a rush of known {payers} is no attack"
        )
        drafted.append(_Newcomers(every, new, share))
    return drafted


def _many_payers(draft: _Draft, key: _Key, payer: _Key, hubs: Sequence[_Key]) -> None:
    by = [key.name]
    for other, window in [(payer, "10m"), (payer, "1d"), *((hub, "1d") for hub in hubs)]:
        name, comment = (
            f"{plural(other.noun)}_{key.place}_{window}",
            f"one {key.noun} that tries many {plural(other.noun)}",
        )
        draft.signal(name, comment, by, distinct=in_sql(other.name), within=window)
    draft.signal(f"{key.noun}_age", "seconds since it was first seen", by, since="first")
    draft.signal(f"{key.noun}_idle", "seconds since it was last seen", by, since="latest")


def _card_testing(
    draft: _Draft, hub: _Key, payments: str, personal: Sequence[_Key], is_new: str, paid: str
) -> None:
    by, place = [hub.name], hub.place
    draft.signal(f"payments_{place}_7d", "how busy it usually is", by, count="*", within="7d")
    draft.signal(
        f"newcomers_{place}_2m", "a script is quicker than a sale", by, count="*", within="2m", where=is_new
    )
    draft.signal(
        f"since_newcomer_{place}",
        "seconds since the one before",
        by,
        since="latest",
        within="1d",
        where=is_new,
    )
    draft.signal(f"mean_{place}_10m", "tiny amounts test cards", by, mean=paid, within="10m")
    for key in personal:
        name = f"{plural(key.noun)}_{place}_10m"
        count = draft.signal(
            name, f"an attack has few {plural(key.noun)}", by, distinct=in_sql(key.name), within="10m"
        )
        draft.derive(
            f"{key.noun}_share_{place}_10m", f"{count} / {payments}", "1 where each payment has its own"
        )


def _novelty(draft: _Draft, habits: Sequence[_Key], payer: _Key) -> None:
    """A pair is a key of its own in Redis, so only the first habit gets one."""
    for key in habits[:1]:
        by, pair = [payer.name, key.name], f"{key.noun}_by_{payer.noun}"
        draft.signal(
            f"uses_of_{pair}", f"1 where it is new to the {payer.noun}, as in a takeover", by, count="*"
        )
        draft.signal(f"age_of_{pair}", f"seconds since the {payer.noun} first used it", by, since="first")
    for key in habits[1:]:
        name, comment = f"{plural(key.noun)}_of_{payer.noun}_30d", "a thief brings another"
        draft.signal(name, comment, [payer.name], distinct=in_sql(key.name), within="30d")


def _noun(column: ColumnSample) -> str:
    """A plain word for a column, fit for a name and a comment."""
    words = re.findall(r"[a-z][a-z0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower())
    telling = [word for word in words if word not in ("id", "num", "number", "no", "hash", "at", "lat")]
    noun = "_".join(telling or words or ["column"])[:30]
    return {"cc": "card", "pan": "card", "ship_to": "address", "card_bin": "bin"}.get(noun, noun)
