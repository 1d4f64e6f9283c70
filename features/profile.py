"""The profile: which column means what. No other code names a column."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import force_setattr

from features.clock import Clock, TimeFormat, duration
from features.dates import DateOrder, Dates
from features.definitions import SINCE, Definitions, SignalSettings, check_signal_settings, define
from features.errors import BadInput
from features.expressions.checker import Checker, Reading
from features.expressions.tree import Node
from features.families import history_names

CLIENT = "client"
ROW_NUMBER = "row_number"
"""The id where a profile names none. A file's reader makes this column."""
READING = (
    "encoding",
    "time_columns",
    "date_order",
    "time_pattern",
    "time_zone",
    "currency",
    "rates",
    "decimals",
)
"""The settings that say only how values are written, and so may change under a trained model."""
MAX_TOML = 5_000_000
BUILT_IN = Path(__file__).with_name("ieee_cis.toml")


class TextSplit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A new column cut out of a text column by the first group of a regular expression."""

    column: str
    pattern: str
    numeric: bool = False


@dataclass(frozen=True)
class Schema:
    """The columns that a batch of rows holds. Identity columns come first, in the profile's order."""

    numbers: tuple[str, ...]
    texts: tuple[str, ...]
    readings: Mapping[str, Reading] = field(default_factory=dict, compare=False)
    """The texts that are made from a column of another name."""
    exact: frozenset[str] = field(default=frozenset(), compare=False)
    """The numbers of which every digit counts."""
    optional: frozenset[str] = field(default=frozenset(), compare=False)
    """No model reads these, so a value that cannot be read is missing, and no fault."""
    wide: bool = False
    """Whether the numbers keep 64 bits, as in the archive."""

    @property
    def number_type(self) -> str:
        return "d" if self.wide else "f"

    def field(self, column: str) -> str:
        """The column of a file or a message from which a column of the schema is read."""
        return self.readings[column].column if column in self.readings else column

    @cached_property
    def position(self) -> dict[str, int]:
        """Each column's place among those of its own kind."""
        return {name: at for kind in (self.numbers, self.texts) for at, name in enumerate(kind)}


class Profile(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """See docs/own-data.md for each setting. A column that is not named is a numeric input."""

    id: str = ROW_NUMBER
    time: str
    time_columns: tuple[str, ...] = ()
    """Joined by spaces, they are the time of a row that has no column `time`."""
    time_format: TimeFormat = "seconds"
    time_range: tuple[float | str, float | str] | None = None
    date_order: DateOrder | None = None
    time_pattern: str | None = None
    time_zone: str = "UTC"
    amount: str
    currency: str | bool | None = None
    """The column. False says that all amounts are in one currency, whatever a column seems to say."""
    rates: dict[str, float] = {}
    label: str
    partition_key: str = ""
    client: tuple[str, ...] = ()
    """With none it is the id, so that each transaction is a client of its own."""
    links: tuple[tuple[str, ...], ...] = ()
    horizon: str = "180d"
    tracked: tuple[str, ...] = ()
    identity: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    coded: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    """Key columns that hold quantities. Any other column of a key is read as text."""
    ignored: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    show: tuple[str, ...] = ()
    splits: dict[str, TextSplit] = {}
    blocks: str | None = None
    """A regular expression for the redundant columns that may be reduced in blocks."""
    encoding: str | None = None
    decimals: dict[str, int] = {}
    """The scale of each field that Kafka Connect writes as base64 with no schema."""
    derived: dict[str, str] = {}
    signals: dict[str, SignalSettings] = {}

    def __post_init__(self) -> None:
        force_setattr(self, "client", self.client or (self.partition_key or self.id,))
        force_setattr(self, "partition_key", self.partition_key or self.client[0])
        history = {column_of(part) for part in self.client} | set(self.tracked)
        used = {*self.key_columns, *self.tracked, *self.categorical, *self.coded, *self.show, *self.identity}
        used -= {self.id} if self.client == (self.id,) else set()
        numeric, currency = self._numbers, self.currency_column
        check_names(self.time_zone, self.encoding)
        faults = {
            "id, time, amount and label must be four different columns": len(self.roles) < 4,
            "client must include partition_key, so that one worker sees all of a client's transactions": (
                self.partition_key not in self.client
            ),
            "client and tracked cannot use identity columns, which may come late": history & {*self.identity},
            "the id, time and label cannot be keys, inputs or shown": used & (self.roles - {self.amount}),
            "a secret column must be text, and not the id": (numeric | {self.id}) & {*self.secret},
            "a column cannot be both categorical and a number": numeric & {*self.categorical},
            "a link needs at least one column": () in self.links,
            "time_range must hold the earliest and then the latest time": not self.times[0] < self.times[1],
            "horizon must be longer than 0": not self.horizon_seconds,
            'time_columns needs time_format = "datetime", and a new name in time': self.time_columns
            and (self.time_format != "datetime" or self.time in self.time_columns),
            'serial dates in a time_zone need time_format = "datetime"': self.time_format == "spreadsheet"
            and self.time_zone != "UTC",
            "currency must name a column, and rates give each of its values a number above 0, up to 1e9": (
                self.currency is True
                or bool(currency) != bool(self.rates)
                or not all(0 < rate <= 1e9 for rate in self.rates.values())
            ),
            "the currency column must be text that comes with the transaction, and no secret": (
                currency in {*numeric, *self.roles, *self.identity, *self.secret}
            ),
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(f"{fault} ({', '.join(sorted(found))})" if isinstance(found, set) else fault)
        for name, split in self.splits.items():
            if split.column not in self.categorical or split.column in self.secret:
                raise ValueError(f"split {name} needs a categorical column that is not secret")
            if not re.compile(split.pattern).groups:
                raise ValueError(f"split {name} needs a pattern with a group in parentheses")
        self.definitions  # noqa: B018

    @cached_property
    def definitions(self) -> Definitions:
        """Raises ValueError for a wrong expression."""
        if hidden := {*self.derived, *self.signals} & {*self.identity, *self.show}:
            raise ValueError(
                f"a derived column or a signal cannot be an identity column or shown ({min(hidden)})"
            )
        barred = self.barred | dict.fromkeys(self.splits, "is a split")
        checker = Checker(self.declared_names(), barred, self.secret)
        return define(self.derived, self.signals, checker, self.horizon_seconds, frozenset(self.identity))

    @property
    def barred(self) -> dict[str, str]:
        """The columns that no expression may read, each with the reason."""
        return {self.label: "is the label", self.id: "is the id"}

    def declared_names(self) -> dict[str, Node]:
        """What an expression means by each column whose kind the profile states, and by history's numbers."""
        names = {name: Node("column", value=name) for name in self._numbers}
        names |= {name: Node("column", value=name, kind="text") for name in self._declared_texts}
        names |= {self.time: Node("time", kind="time"), self.amount: Node("amount")}
        return names | {name: Node("source", value=name) for name in self.history_sources}

    @cached_property
    def history_sources(self) -> tuple[str, ...]:
        statistics = history_names.statistics(self.tracked)
        return tuple(history_names.source(key, name) for key in self.history_keys for name in statistics)

    @cached_property
    def _expression_columns(self) -> dict[str, bool]:
        """The schema's columns that expressions read, each with whether it is kept as text."""
        read = {node for own in self.definitions.leaves.values() for node in own if node.op == "column"}
        return dict(sorted((node.name, node.kind != "number") for node in read))

    @cached_property
    def signals_cross_partitions(self) -> bool:
        """Whether the order of transactions on different partitions can change a signal."""
        return any(self.partition_key not in signal.by for signal in self.signals.values())

    @cached_property
    def clock(self) -> Clock:
        return Clock(self.time_format, Dates(self.date_order, self.time_pattern, self.time_zone))

    @property
    def currency_column(self) -> str | None:
        return self.currency if isinstance(self.currency, str) else None

    @cached_property
    def times(self) -> tuple[float, float]:
        """The earliest and latest second that can be right: by default from 0 to the year 2100."""
        earliest, latest = map(self.clock.read, self.time_range) if self.time_range else (0.0, 4102444800.0)
        return earliest, latest

    @cached_property
    def horizon_seconds(self) -> float:
        return duration(self.horizon)

    @cached_property
    def roles(self) -> frozenset[str]:
        return frozenset({self.id, self.time, self.amount, self.label})

    @cached_property
    def keys(self) -> dict[str, tuple[str, ...]]:
        """Every key's name and parts: the client, then the partition key, then the links."""
        links = [(self.partition_key,), *self.links]
        return {CLIENT: self.client} | {"+".join(parts): parts for parts in links if parts != self.client}

    @cached_property
    def history_keys(self) -> tuple[str, ...]:
        """The leading keys that have a history: the client and, if it is wider, the partition key."""
        return (CLIENT,) if self.client == (self.partition_key,) else (CLIENT, self.partition_key)

    @cached_property
    def key_parts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part for parts in self.keys.values() for part in parts))

    @cached_property
    def key_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(column_of, self.key_parts)))

    @cached_property
    def entity_columns(self) -> tuple[str, ...]:
        """Those that name something by themselves, such as a card or a device: of keys, and of signals."""
        by = (
            node for signal in self.definitions.signals.values() for node in signal.by if node.op == "column"
        )
        named = (*self.key_parts, *(node.name for node in by if node.name not in self.definitions.readings))
        return tuple(name for name in dict.fromkeys(named) if not name.startswith(SINCE))

    @cached_property
    def list_keys(self) -> dict[str, tuple[str, ...]]:
        """What a block or allow entry can name: every key, and every other entity column on its own."""
        lone = (column for column in self.entity_columns if (column,) not in self.keys.values())
        return self.keys | {f"only {column}": (column,) for column in lone}

    @cached_property
    def code_columns(self) -> frozenset[str]:
        """The number columns that are compared for equality or subtracted, so that every digit counts."""
        read = {name for name, is_text in self._expression_columns.items() if not is_text}
        return frozenset({*self.coded, *(self._numbers & {*self.key_parts}), *read} - {self.amount})

    @cached_property
    def named(self) -> tuple[str, ...]:
        """Every column that the profile names."""
        roles = self.id, self.time, self.amount, self.label, *self.time_columns
        read = self.schema()
        lists = self.secret, self.identity, self.categorical, self.coded, self.numeric, self.ignored
        return tuple(dict.fromkeys(chain(roles, read.position, map(read.field, read.position), *lists)))

    @cached_property
    def _numbers(self) -> set[str]:
        day_counts = [column_of(part) for part in self.key_parts if part.startswith(SINCE)]
        return {self.time, self.amount, *self.coded, *self.numeric, *self.tracked, *day_counts}

    @cached_property
    def _declared_texts(self) -> frozenset[str]:
        named = {*self.categorical, *self.key_columns, *self.secret, *({*self.show} & {*self.ignored})}
        return frozenset({*named, *filter(None, [self.currency_column])} - self._numbers)

    def is_text(self, column: str) -> bool:
        return column in self._declared_texts or self._expression_columns.get(column, False)

    def is_date(self, column: str) -> bool:
        return any(
            (own.function, own.column) == ("timestamp", column) for own in self.definitions.readings.values()
        )

    def is_input(self, column: str) -> bool:
        """Whether the model may learn from the column's own value. A text that is only a key is no input."""
        if column in self.ignored or column in (self.id, self.time, self.label, *self.time_columns):
            return False
        return column in self.categorical or not (self.is_text(column) or self.is_date(column))

    def schema(self, inputs: Iterable[str] = ()) -> Schema:
        """The inputs among these columns, and those that keys, history, expressions and alerts need."""
        needed = [self.amount, *self.key_columns, *self.tracked, *self.show, *self._expression_columns]
        needed += filter(None, [self.currency_column])
        identity = [n for n in self.identity if self.is_input(n) or self.is_text(n) or n in needed]
        identity += [name for name, own in self.definitions.readings.items() if own.column in self.identity]
        return self._schema([*identity, *needed, *filter(self.is_input, inputs)])

    @cached_property
    def identity_schema(self) -> Schema:
        """The leading columns of every schema: those that an identity message fills."""
        every = self.schema()
        return self._schema(
            name for name in every.numbers + every.texts if every.field(name) in self.identity
        )

    def _schema(self, columns: Iterable[str]) -> Schema:
        names = dict.fromkeys(columns)
        numbers, texts = tuple(n for n in names if not self.is_text(n)), tuple(filter(self.is_text, names))
        return Schema(numbers, texts, self.definitions.readings, self.code_columns)


def check_names(zone: str, encoding: str | None) -> None:
    try:
        ZoneInfo(zone)
    except LookupError, OSError, ValueError:
        raise ValueError(f'time_zone is "{zone}", expected a name such as "Europe/Berlin"') from None
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f'encoding is "{encoding}", expected a name such as "cp1252" or "utf-16"') from None


def column_of(part: str) -> str:
    """The column that a key part reads."""
    return part.removeprefix(SINCE)


def read_text(path: Path) -> str:
    """That of a profile or a rules file. Raises BadInput."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TOML + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_TOML:
        raise BadInput(f"{path} has over {MAX_TOML:,} characters, so it is no profile or rules file.")
    return text


def load_profile(path: Path | None = None) -> Profile:
    """The profile in a TOML file, or the built-in one for IEEE-CIS."""
    path = path or BUILT_IN
    return read_profile(read_text(path), str(path))


def read_profile(text: str, name: str) -> Profile:
    try:
        settings = tomllib.loads(text)
        check_signal_settings(settings.get("signals"))
        return msgspec.convert(settings, Profile)
    except (ValueError, re.error, msgspec.ValidationError, BadInput) as error:
        raise BadInput(f"{name} is not a valid profile: {error}") from None
