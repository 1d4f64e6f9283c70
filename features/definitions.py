"""A profile's `[derived]` and `[signals]`, checked and put in the order in which they can be worked out."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import msgspec

from features.clock import DAY, duration
from features.errors import BadInput
from features.expressions.checker import Checker, Reading, nearest
from features.expressions.tree import Node, Wrong, literal

MAX_SIGNALS = 200
MAX_DERIVED = 200
MAX_CHAIN = 8
"""So many names may each read the next."""
SINCE = "day-"
"""A key part "day-X" is the transaction's day less column X: fixed, where X counts days since something."""

_MEASURES = ("count", "sum", "mean", "min", "max", "distinct", "since")


class SignalSettings(
    msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A signal as the profile writes it. See docs/signals.md."""

    count: str | None = None
    sum: str | None = None
    mean: str | None = None
    min: str | None = None
    max: str | None = None
    distinct: str | None = None
    since: str | None = None
    by: tuple[str, ...]
    within: str | None = None
    where: str | None = None


@dataclass(frozen=True)
class Signal:
    settings: SignalSettings
    measure: str
    """One of the settings' first six, or "first" or "latest"."""
    value: Node
    where: Node
    by: tuple[Node, ...]
    window: float


@dataclass
class Definitions:
    derived: dict[str, Node] = field(default_factory=dict)
    signals: dict[str, Signal] = field(default_factory=dict)
    """Each comes after those that it reads."""
    readings: dict[str, Reading] = field(default_factory=dict)
    leaves: dict[str, frozenset[Node]] = field(default_factory=dict)
    """By name, the columns and sources that it reads, also through other names."""
    names: dict[str, Node] = field(default_factory=dict)
    """What an expression means by each name that the profile gives a kind."""
    _digests: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, definition: Node | Signal) -> None:
        if isinstance(definition, Node):
            self.derived[name], parts = definition, [definition]
        else:
            self.signals[name], parts = definition, [definition.value, definition.where, *definition.by]
            parts += literal(definition.measure), literal(definition.window)
        self.leaves[name], self._digests[name] = self.leaves_of(parts), self.digest(parts)

    def leaves_of(self, parts: Iterable[Node]) -> frozenset[Node]:
        named = [node for part in parts for node in part.walk() if node.op in ("column", "derived", "source")]
        further = (self.leaves.get(node.name, ()) for node in named if node.op != "column")
        return frozenset(node for node in named if node.op != "derived").union(*further)

    def digest(self, parts: Iterable[Node] | str) -> str:
        """Of what the parts or the name mean, so that a new name or layout of the text changes nothing."""
        if isinstance(parts, str):
            return self._digests[parts]
        meanings = [
            self._digests[node.name]
            if node.op in ("derived", "source") and node.name in self._digests
            else (node.op, node.value, len(node.args))
            for part in parts
            for node in part.walk()
        ]
        return hashlib.sha256(msgspec.json.encode(meanings)).hexdigest()[:12]

    def columns(self, name: str) -> list[str]:
        """Those of a file or a message."""
        read = (node.name for node in self.leaves[name] if node.op == "column")
        return sorted({self.readings[own].column if own in self.readings else own for own in read})

    def sources(self, name: str) -> list[str]:
        return sorted(node.name for node in self.leaves[name] if node.op == "source")

    def check_columns(self, known: Iterable[str], lacking_in: str) -> None:
        """Raises BadInput for a name that is none of these columns, or that hides one."""
        known = set(known)
        for name in self.leaves:
            place = f"{'derived' if name in self.derived else 'signals'}.{name}"
            if name in known:
                raise BadInput(f"The profile's {place} has the name of a column of {lacking_in}. Rename it.")
            for column in sorted(set(self.columns(name)) - known):
                hint = nearest(column, {*known, *self.leaves} - {name})
                raise BadInput(f"The profile's {place} reads `{column}`, which {lacking_in} lacks{hint}.")


def check_signal_settings(signals: object) -> None:
    """Raises ValueError with the signal's name, which msgspec leaves out of its own message."""
    for name, settings in signals.items() if isinstance(signals, dict) else ():
        with _at(f"signals.{name}"):
            msgspec.convert(settings, SignalSettings)


def define(
    derived: Mapping[str, str],
    signals: Mapping[str, SignalSettings],
    checker: Checker,
    horizon: float,
    late: frozenset[str],
) -> Definitions:
    """`late` holds the identity columns. Raises ValueError that names the place."""
    if len(derived) > MAX_DERIVED or len(signals) > MAX_SIGNALS:
        raise ValueError(f"a profile may have {MAX_DERIVED} derived columns and {MAX_SIGNALS} signals")
    for name in [*derived, *signals]:
        if (
            name in checker.names
            or name in checker.barred
            or ":" in name
            or (name in derived and name in signals)
        ):
            raise ValueError(
                f"the name {name} is taken or holds a colon. Rename the derived column or signal"
            )
    parsed = {name: [_parse(f"derived.{name}", text, checker)] for name, text in derived.items()}
    parsed |= {name: _parse_signal(name, settings, checker) for name, settings in signals.items()}
    order = _in_order(parsed)
    for _ in range(2):  # The first round shows which columns are texts and dates.
        done = Definitions(readings=checker.readings, names=checker.names)
        for name in order:
            if name in derived:
                with _at(f"derived.{name}"):
                    done.add(name, checker.check(parsed[name][0]))
                checker.names[name] = replace(done.derived[name], op="derived", args=(), value=name)
            else:
                done.add(name, _check_signal(name, signals[name], parsed[name], checker, horizon, late))
                checker.names[name] = Node("source", value=name)
                if any(node.op == "source" for node in done.leaves_of(done.signals[name].by)):
                    raise ValueError(f"signals.{name}.by: a key cannot be made from history or from a signal")
    return done


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, BadInput) as error:
        raise ValueError(f"{place}: {str(error).rstrip('.')}.") from None


def _parse(place: str, text: str, checker: Checker) -> Node:
    from features.expressions.parser import parse  # Most commands need no sqlglot, which is slow to import.

    with _at(place):
        return Node("name", value=text) if text in checker.names else parse(text)


def _measure(name: str, settings: SignalSettings) -> str:
    given = [measure for measure in _MEASURES if getattr(settings, measure) is not None]
    if len(given) != 1 or settings.since not in (None, "first", "latest"):
        raise ValueError(
            f'signals.{name} needs one of {", ".join(_MEASURES[:-1])}, since = "first" or "latest"'
        )
    return given[0]


def _parse_signal(name: str, settings: SignalSettings, checker: Checker) -> list[Node]:
    """Its value, its filter, and its key's parts."""
    measure = _measure(name, settings)
    if not settings.by:
        raise ValueError(f"signals.{name}.by needs at least one column")
    if any(re.fullmatch(r"\w+\(.*\)", part) for part in settings.by):
        raise ValueError(f"signals.{name}.by takes names. Give the expression one under [derived]")
    every = measure == "since" or settings.count == "*"
    value = (
        literal(1.0) if every else _parse(f"signals.{name}.{measure}", getattr(settings, measure), checker)
    )
    where = (
        literal(1.0) if settings.where is None else _parse(f"signals.{name}.where", settings.where, checker)
    )
    return [value, where, *(Node("name", value=part.removeprefix(SINCE)) for part in settings.by)]


def _check_signal(
    name: str,
    settings: SignalSettings,
    parsed: list[Node],
    checker: Checker,
    horizon: float,
    late: frozenset[str],
) -> Signal:
    def as_code(node: Node) -> Node:
        """As in a link, it is text. But the kind of an identity column is part of the stored state."""
        return (
            checker.as_kind(node, "text") if checker.is_undeclared(node) and node.name not in late else node
        )

    def key_part(part: str, node: Node) -> Node:
        if not part.startswith(SINCE):
            return as_code(node)
        day = Node("call", (Node("/", (Node("time", kind="time"), literal(float(DAY)))),), "floor")
        return Node("-", (day, checker.as_kind(node, "number")))

    measure = _measure(name, settings)
    with _at(f"signals.{name}.{measure}"):
        value = checker.check(parsed[0])
        value = as_code(value) if measure in ("count", "distinct") else checker.as_kind(value, "number")
        if value.kind == "time" and measure not in ("count", "distinct"):
            raise Wrong(
                'it is a time. For the time since another transaction, use since = "first" or "latest"'
            )
    with _at(f"signals.{name}.where"):
        where = checker.as_kind(checker.check(parsed[1]), "number")
    with _at(f"signals.{name}.by"):
        by = tuple(map(key_part, settings.by, map(checker.check, parsed[2:]), strict=False))
    with _at(f"signals.{name}.within"):
        if not 1 <= (window := horizon if settings.within is None else duration(settings.within)) <= horizon:
            raise Wrong("it must be from a second up to the profile's horizon")
    return Signal(settings, settings.since or measure, value, where, by, window)


def _in_order(parsed: Mapping[str, list[Node]]) -> list[str]:
    reads = {
        name: [
            node.name for part in parts for node in part.walk() if node.op == "name" and node.name in parsed
        ]
        for name, parts in parsed.items()
    }
    try:
        depths: dict[str, int] = {}
        for name in TopologicalSorter(reads).static_order():
            depths[name] = 1 + max(map(depths.__getitem__, reads[name]), default=0)
            if depths[name] > MAX_CHAIN:
                raise ValueError(f"{name} ends a chain of over {MAX_CHAIN} names that each read the next")
    except CycleError as error:
        raise ValueError(
            f"{' reads '.join(reversed(error.args[1]))}, so none of them can be worked out"
        ) from None
    return sorted(parsed, key=depths.__getitem__)
