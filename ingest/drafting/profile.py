"""A first profile for a user's file, guessed from its columns' names and first rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from features.clock import Clock
from features.dates import Dates
from features.errors import BadInput
from features.profile import BUILT_IN, load_profile
from features.values import Rounded
from ingest.drafting import names, roles
from ingest.drafting.money import currency_lines, rank_as_amount
from ingest.drafting.samples import ColumnSample, sample
from ingest.drafting.signals import draft_signals
from ingest.drafting.starters import Starter
from ingest.drafting.times import rank_as_time, seconds_of, time_format, time_parts
from ingest.drafting.toml_text import quoted
from ingest.files.locations import Files
from ingest.files.sources import find_sources
from ingest.files.table import Table
from ingest.spellings import fold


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
    for column in filter(roles.is_named_as_code, free):
        if column.rounded:
            raise BadInput(f"{table.name}: {column.name} has a value with E+ in it, {Rounded()}.")

    def claim(rank: Callable[[ColumnSample], tuple[object, ...]]) -> ColumnSample | None:
        """The free column that ranks first. A rank starts with whether the column can serve at all."""
        if best := max((column for column in free if rank(column)[0]), key=rank, default=None):
            free.remove(best)
        return best

    label = claim(roles.rank_as_label)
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
    id_ = claim(lambda column: roles.rank_as_id(column, column.name in stated.unfit))
    # A column that repeats too much for an id may still tell who pays.
    unfit = {name: why for name, why in stated.unfit.items() if why}
    ignored = {
        own.name: why for own in free if (why := unfit.get(own.name) or roles.why_unfit(own, seconds, label))
    }
    dated, free = free, [column for column in free if column.name not in ignored]
    payer = claim(lambda column: roles.rank_as_client(column, bool(id_ and id_.called(names.PERSON))))
    client = [payer, *filter(None, [claim(roles.rank_as_own_card)])] if payer else []
    late = []
    if sources.identities and id_:
        identities = Table(sources.identities, [id_.name], encoding=stated.encoding)
        identities.need([id_.name], "Identities are joined by it.")
        late = [column for column in sample(identities, list(identities.places)) if column.name not in table]
    ignored |= {
        own.name: why for own in late if (why := unfit.get(own.name) or roles.why_unfit(own, None, None))
    }
    rest = [column for column in free + late if column.name not in ignored]
    links = list(filter(roles.is_link, rest))
    others = [column for column in rest if column not in links]
    ignored |= {column.name: "text that seldom repeats" for column in others if roles.is_prose(column)}
    inputs = [column for column in others if column.name not in ignored]
    categorical = [
        column
        for column in inputs
        if column.numbers is None or roles.is_secret(column) or roles.is_long_code(column)
    ]
    coded = [
        column
        for column in inputs
        if column not in categorical and column.whole and column.called(f"{names.CODE}|id")
    ]
    secret = [column for column in (*client, *rest) if roles.is_secret(column)]
    shown = [column for column in categorical if column not in secret and roles.is_plain_category(column)][:3]
    dates = [column for column in dated if ignored.get(column.name) == roles.DATE]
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
