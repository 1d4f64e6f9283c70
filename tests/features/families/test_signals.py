"""Every kind of signal against a plain count, under late, repeated and tied events."""

import json
import random
from statistics import fmean

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from features.catalog import Catalog, fingerprint
from features.families.family import Past
from features.families.frauds import ConfirmedFrauds
from features.families.signal_state import LATEST
from features.families.signals import Signals
from features.observed import Observed
from features.profile import Profile
from ingest.messages.decoder import Decoder

WINDOW = 800
SETTINGS = {"id": "id", "time": "time", "amount": "amount", "label": "fraud", "partition_key": "card"}
SETTINGS |= {"client": ["card"], "identity": ["device"], "categorical": ["device"]}
MEASURES = {
    "count": ({"count": "*"}, lambda seen, now: len(seen)),
    "sum": ({"sum": "amount"}, lambda seen, now: sum(e["amount"] for e in seen)),
    "mean": ({"mean": "amount"}, lambda seen, now: fmean(e["amount"] for e in seen) if seen else None),
    "min": ({"min": "amount"}, lambda seen, now: min((e["amount"] for e in seen), default=None)),
    "max": ({"max": "amount"}, lambda seen, now: max((e["amount"] for e in seen), default=None)),
    "distinct": ({"distinct": "card"}, lambda seen, now: len({e["card"] for e in seen})),
    "first": (
        {"since": "first"},
        lambda seen, now: max((now["time"] - e["time"] for e in seen), default=None),
    ),
    "latest": (
        {"since": "latest"},
        lambda seen, now: min((now["time"] - e["time"] for e in seen if e is not now), default=None),
    ),
}
EVERY_KIND = {
    f"{name}{suffix}": own | {"by": ["shop"], "within": f"{WINDOW}s"} | where
    for name, (own, _) in MEASURES.items()
    for suffix, where in (("", {}), ("_small", {"where": "amount < 5"}))
}


class Counting:
    def __init__(self, signals, past=None, **more):
        self.profile = msgspec.convert(SETTINGS | {"signals": signals} | more, Profile)
        self.catalog = Catalog(self.profile, self.profile.schema())
        self.past = past or Past(ConfirmedFrauds(self.profile))

    def observed(self, events):
        messages = [
            json.dumps({"id": at, "amount": 1, "card": "a"} | e).encode() for at, e in enumerate(events)
        ]
        rows = Decoder(self.profile, self.catalog.schema).transactions(messages).rows
        return Observed(rows, self.catalog.keys.of(rows))

    def add(self, events, batch=10_000):
        found = []
        for start in range(0, len(events), batch):
            self.served = self.catalog.advance(self.observed(events[start : start + batch]), self.past)
            found += self.named(self.served)
            self.past.scored += len(self.served.rows)
        return found

    def named(self, observed):
        rows = observed.recalled[Signals.name].tolist()
        return [
            {n: v if v == v else None for n, v in zip(self.profile.signals, r, strict=True)} for r in rows
        ]


def plain(name, events, row, window=WINDOW):
    now, (measure, _, small) = events[row], name.partition("_")
    seen = [
        e for e in events[: row + 1] if e["shop"] == now["shop"] and 0 <= now["time"] - e["time"] < window
    ]
    return (
        MEASURES[measure][1]([e for e in seen if not small or e["amount"] < 5], now) if now["shop"] else None
    )


EVENT = st.fixed_dictionaries(
    {
        "time": st.integers(0, 20).map(lambda step: 100 * step),
        "amount": st.sampled_from([1, 2.5, 40, -3]),
        "card": st.sampled_from("abcd"),
        "shop": st.sampled_from(["x", "x", "y", None]),
    }
)


@settings(max_examples=100)
@given(st.lists(EVENT, min_size=1, max_size=LATEST), st.integers(1, LATEST))
def test_a_quiet_key_is_exact_in_any_order_and_any_batches(events, batch):
    for row, found in enumerate(Counting(EVERY_KIND).add(events, batch)):
        assert found == pytest.approx({name: plain(name, events, row) for name in EVERY_KIND})


def busy(seed, count, cards, lateness):
    chance, time, events = random.Random(seed), 10_000, []
    for _ in range(count):
        time += chance.choice([0, 0, 1, 3, 20]) + (3000 if chance.random() < 0.002 else 0)
        late = chance.randrange(lateness + 1) if chance.random() < 0.1 else 0
        amount, card = chance.randrange(1, 20), str(chance.randrange(cards))
        events.append({"time": time - late, "amount": amount, "card": card, "shop": "x"})
    return events


@pytest.mark.parametrize(("cards", "lateness"), [(25, 0), (500, 0), (25, 15), (60, 600)])
def test_a_busy_keys_edges_are_right_to_an_eighth_of_the_window(cards, lateness):
    events, edge = busy(cards, 900, cards, lateness), WINDOW // 8
    found = Counting(EVERY_KIND).add(events)
    assert found == Counting(EVERY_KIND).add(events, batch=7)
    for row, now in enumerate(events):
        earlier = events[:row]
        overtaken = sum(e["time"] > now["time"] for e in earlier) >= LATEST
        # Only a transaction that many later ones have overtaken has a near edge that is not exact.
        sure = [e for e in earlier if not (overtaken and e["time"] > now["time"] - edge)] + [now]
        end = now["time"] + edge * overtaken
        reach = [*earlier, now, now | {"time": end}] if overtaken else [*earlier, now]
        for name in ("count", "sum_small", "min", "max_small", "distinct", "distinct_small", "first"):
            narrow, wide = (
                plain(name, sure, len(sure) - 1, WINDOW - edge * overtaken),
                plain(name, reach, len(reach) - 1, WINDOW + edge + edge * overtaken),
            )
            if name.startswith("distinct"):
                narrow = min(narrow, 32)
                wide = wide if overtaken else plain(name, events, row)
            if narrow is not None:
                assert min(narrow, wide) <= found[row][name] <= max(narrow, wide), (row, name)
        if not overtaken:
            assert found[row]["latest"] == plain("latest", events, row)
            assert 1 <= found[row]["mean"] <= 19


def test_a_late_transaction_in_a_burst_sees_the_burst_up_to_its_own_time():
    signals = {name: own | {"by": ["shop"], "within": "1h"} for name, (own, _) in MEASURES.items()}
    events = [{"time": time, "shop": "x", "card": str(time % 20)} for time in range(300)]
    found = Counting(signals).add([*events, {"time": 200.5, "shop": "x", "card": "0"}])[-1]
    exact = {"mean": 1, "min": 1, "max": 1, "distinct": 20, "first": 200.5, "latest": 0.5}
    assert found == exact | {"count": 202, "sum": pytest.approx(202, abs=1)}


def test_a_hot_keys_state_stays_bounded():
    counting, sizes = Counting(EVERY_KIND), []
    for start in range(0, 60_000, 10_000):
        counting.add([{"time": at / 5, "card": str(at), "shop": "x"} for at in range(start, start + 10_000)])
        sizes.append(counting.past.shared.growth.total())
    assert max(sizes) < 1.1 * sizes[0] < 40_000


def test_times_far_ahead_take_nothing_from_a_busy_key():
    counting = Counting({"n": {"count": "*", "by": ["shop"], "within": "1h"}})
    events = [{"time": time, "shop": "x"} for time in [*range(100), 10**6, 10**6, *range(100, 200)]]
    assert counting.add(events)[-1] == {"n": 200}


def test_a_filter_may_read_history_and_other_signals_and_a_key_may_have_several_columns():
    signals = {
        "new_cards": {"count": "*", "by": ["shop"], "where": '"history:client:transactions" = 0'},
        "new_here": {"count": "*", "by": ["shop"], "where": "is_new_here"},
        "visits": {"count": "*", "by": ["card", "shop"]},
        "payments": {"count": "*", "by": ["shop"]},
        "early": {"count": "*", "by": ["shop"], "where": "payments <= 2"},
    }
    pairs = enumerate(["ax", "ay", "by", "ay", "cy"])
    events = [{"time": time, "card": card, "shop": shop} for time, (card, shop) in pairs]
    found = Counting(signals, derived={"is_new_here": "visits = 1"}).add(events)
    assert [list(row.values()) for row in found[-2:]] == [[1, 2, 2, 3, 2], [2, 3, 1, 4, 2]]


def test_a_late_identity_adds_to_the_keys_and_values_that_it_brings_and_to_no_other():
    signals = {
        "on_device": {"count": "*", "by": ["device"]},
        "devices": {"distinct": "device", "by": ["card"]},
        "on_card": {"count": "*", "by": ["card"]},
    }
    counting = Counting(signals)
    counting.add([{"time": 1, "device": "d"}, {"time": 1, "device": "e", "card": "b"}])
    assert counting.add([{"time": 2}]) == [{"on_device": None, "devices": 1, "on_card": 2}]
    revised = counting.catalog.revise(
        counting.observed([{"time": 2, "device": "e"}]), counting.served, counting.past
    )
    assert counting.named(revised) == [{"on_device": 2, "devices": 2, "on_card": 2}]
    assert counting.add([{"time": 3, "device": "e"}]) == [{"on_device": 3, "devices": 2, "on_card": 3}]


def test_a_revised_transaction_is_not_its_own_latest():
    signals = {"devices": {"distinct": "device", "by": ["card"]}}
    signals["gap"] = {"since": "latest", "by": ["card"], "where": "device = 'd' OR amount > 0"}
    counting = Counting(signals)
    counting.add([{"time": 1}, {"time": 101}], batch=1)
    revised = counting.catalog.revise(
        counting.observed([{"time": 101, "device": "d"}]), counting.served, counting.past
    )
    assert counting.named(revised) == [{"devices": 1, "gap": 100}]


def test_a_new_signal_is_missing_until_its_window_is_full_and_a_dropped_one_begins_afresh():
    old, new = (
        {name: {"count": "*", "by": ["shop"], "within": f"{n}s"}} for name, n in (("old", 100), ("new", 10))
    )
    before = Counting(old)
    before.add([{"time": time, "shop": "x"} for time in range(5)])
    before.past.time = 4
    both = Counting(new | {"renamed": old["old"]}, before.past)
    assert fingerprint(both.profile) == fingerprint(before.profile)
    found = both.add([{"time": time, "shop": "x"} for time in (5, 13, 14)])
    assert found == [{"new": None, "renamed": 6}, {"new": None, "renamed": 7}, {"new": 3, "renamed": 8}]
    assert before.add([{"time": 15, "shop": "x"}]) == [{"old": 9}]
    before.past.time = 15
    assert both.add([{"time": 16, "shop": "x"}]) == [{"new": None, "renamed": 10}]
