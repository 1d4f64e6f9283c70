"""Which signals a namespace keeps, how their states are laid out, and since when each has been counted.

Signals that begin together are a cohort. Those of a cohort that share a key are a group, with one state for
each value of the key. So a new signal changes no state that is already there.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec.structs import replace

from features.definitions import Definitions
from features.expressions.tree import literal
from features.families import signal_state


class Counter(msgspec.Struct, frozen=True, array_like=True):
    column: str
    """A digest of the value that it reads, and of the filter."""
    op: int
    window: float


class Group(msgspec.Struct, frozen=True):
    name: str
    cohort: int
    counters: tuple[Counter, ...]
    """Those of a signal that was dropped stay, and are left empty."""
    signals: tuple[str, ...]
    """The digests of those that are still counted."""


class Cohort(msgspec.Struct, frozen=True):
    number: int
    since: float | None = None
    """It holds every transaction after this time. With None, it holds them all."""
    lacking: int = 0
    """How many transactions the namespace had before it."""
    began: float | None = None
    """As `since`, for the signals that read history or other signals. Only the whole past can fill those."""
    files: tuple[float, ...] = ()
    """The first time of each file that has filled it."""


class Tracking(msgspec.Struct, frozen=True, omit_defaults=True):
    groups: tuple[Group, ...] = ()
    cohorts: tuple[Cohort, ...] = ()
    newest: int = 0
    """The number of the newest cohort. A record keeps it, to tell which cohorts have counted it."""

    def full_from(self, definitions: Definitions) -> dict[str, float]:
        """By signal, the time from which its window is full."""
        cohorts = {cohort.number: cohort for cohort in self.cohorts}
        cohort_of = {digest: cohorts[group.cohort] for group in self.groups for digest in group.signals}
        full: dict[str, float] = {}
        for name, signal in definitions.signals.items():
            cohort = cohort_of.get(definitions.digest(name), Cohort(0, math.inf, began=math.inf))
            sources = definitions.sources(name)
            since = cohort.began if sources else cohort.since
            read = (full[source] for source in sources if source in full)
            full[name] = max([-math.inf if since is None else since, *read]) + signal.window
        return full


_OPS = {
    **dict.fromkeys(("count", "sum", "mean"), signal_state.SUM),
    "min": signal_state.MIN,
    "max": signal_state.MAX,
    "distinct": signal_state.DISTINCT,
    "first": signal_state.FIRST,
    "latest": signal_state.LATEST_TIME,
}


def counters_of(definitions: Definitions, name: str) -> dict[str, Counter]:
    """By the form in which each reads the signal's value: "number", "hash" or just its "presence"."""
    signal = definitions.signals[name]
    forms = {"mean": ["number", "presence"], "distinct": ["hash"]} | {
        m: ["number"] for m in ("sum", "min", "max")
    }
    return {
        form: Counter(
            definitions.digest([literal(form), signal.value, signal.where]),
            _OPS[signal.measure],
            signal.window,
        )
        for form in forms.get(signal.measure, ["presence"])
    }


def track(tracking: Tracking, definitions: Definitions, scored: int, now: float) -> Tracking:
    """For a namespace that has `scored` transactions up to `now`, and goes on with just these signals.

    A signal that is left out would miss transactions, so it is dropped, and can only begin afresh.
    """
    names = {definitions.digest(name): name for name in definitions.signals}
    kept = [
        replace(group, signals=tuple(filter(names.__contains__, group.signals))) for group in tracking.groups
    ]
    groups = [group for group in kept if group.signals]
    cohorts = [
        cohort for cohort in tracking.cohorts if any(group.cohort == cohort.number for group in groups)
    ]
    newest, counted = tracking.newest, {digest for group in groups for digest in group.signals}
    if new := [name for digest, name in names.items() if digest not in counted]:
        newest += bool(scored or cohorts)
        cohorts.append(Cohort(newest, now, scored, now) if scored else Cohort(newest))
        for own in _grouped(definitions, new):
            counters = dict.fromkeys(c for name in own for c in counters_of(definitions, name).values())
            digests = tuple(map(definitions.digest, own))
            group = f"{newest}:{definitions.digest(map(literal, digests))}"
            groups.append(Group(group, newest, tuple(counters), digests))
    return Tracking(tuple(groups), tuple(cohorts), newest)


def _grouped(definitions: Definitions, names: list[str]) -> list[list[str]]:
    """Each group comes after those that it reads. Where one would read itself, it is split."""
    name_of = {definitions.digest(name): name for name in names}
    reads = {
        name: [
            name_of[own]
            for source in definitions.sources(name)
            if source in definitions.signals and (own := definitions.digest(source)) in name_of
        ]
        for name in names
    }
    depth: dict[str, int] = {}
    for name in TopologicalSorter(reads).static_order():
        depth[name] = 1 + max(map(depth.__getitem__, reads[name]), default=0)

    def in_order(place: Callable[[str], object]) -> list[list[str]]:
        members, after = defaultdict[object, list[str]](list), defaultdict[object, list[object]](list)
        for name in names:
            members[place(name)].append(name)
            after[place(name)] += map(place, reads[name])
        return [members[own] for own in TopologicalSorter(after).static_order()]

    def key(name: str) -> str:
        return definitions.digest(definitions.signals[name].by)

    try:
        return in_order(key)
    except CycleError:
        deepest = max(depth.values())
        read: Iterable[str] = {name for own in reads.values() for name in own}
        return in_order(lambda name: (key(name), depth[name] if name in read else deepest))
