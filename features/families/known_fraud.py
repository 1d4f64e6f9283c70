"""Fraud that was confirmed earlier on a transaction's keys. With no label feed it is missing, not zero."""

from collections.abc import Collection, Mapping

import numpy as np

from features.clock import DAY, describe_span
from features.encoders import Feature
from features.families import fraud_ages, frauds
from features.families.family import Offer, Past, StatefulFamily, TrainingRows
from features.keys import subject
from features.observed import Observed
from features.profile import Profile, Schema, column_of
from features.rows import Floats
from features.values import format_number

FEED = "known:feed:since_latest"
"""The age of the newest fraud known on any key."""
SILENCE = "known:feed:silence"
"""The same, but missing for a client that has a confirmed fraud."""
TOO_SHORT = "too few training rows come after the first reported fraud"

_RANKS = {f"since_{rank}_frauds": rank for rank in fraud_ages.RANKS}
_DESCRIPTIONS = {
    "frauds": "{value} confirmed frauds share {key}",
    "since_latest": "the latest confirmed fraud of {key} was made {span} ago",
    "since_earliest": "confirmed frauds of {key} go back {span}",
    "recent": "recent confirmed frauds of {key} weigh {value}",
    "amount_gap": "the amount differs by a share of {value} from that of a confirmed fraud of {key}",
    "likeness": "one confirmed fraud of {key} shares {value} of this transaction's keys",
    **{name: f"{{key}} had {n} confirmed frauds within {{span}}" for name, n in _RANKS.items()},
    "since_like_amount": "within {span}, {key} had a confirmed fraud of a like amount, or very many of any",
    "since_run_began": "the latest run of confirmed frauds of {key} goes back at least {span}",
    "shared_keys": "a confirmed fraud of {key} shares up to {value} of this transaction's keys",
}
_WHEN_MISSING = {
    **{name: f"fewer than {n} confirmed frauds are known for {{key}}" for name, n in _RANKS.items()},
    "since_like_amount": "no confirmed fraud of a like amount is known for {key}",
    FEED: "no labels have come",
    SILENCE: "the labels do not clear the client: it has a confirmed fraud, or none have come",
}
_SHORTEST_MEMORY = 14.0 * DAY
"""Past the label delay."""
_LASTING_RATE, _LASTING_LIFT = 0.1, 3
"""Old frauds still mark a key if this share of its rows are frauds, and so many times the usual share."""
_DOUBT = 20
"""That share is measured as if so many more legitimate rows had been seen."""


class KnownFraud(StatefulFamily):
    name = "labels"
    optional = True
    needs_labels = True

    def __init__(self, profile: Profile, schema: Schema) -> None:
        super().__init__(profile, schema)
        counts, ages = (
            {self.source(key, statistic): (key, statistic) for key in profile.keys for statistic in own}
            for own in (frauds.STATISTICS, fraud_ages.STATISTICS)
        )
        self._of_a_key = counts | ages
        self._shared = {
            f"known:keys:since_{n}_shared": n for n in fraud_ages.SHARED_KEYS if n <= len(profile.keys)
        }
        self.numbers = (*counts, FEED, *ages, *self._shared, SILENCE)

    @staticmethod
    def source(key: str, statistic: str) -> str:
        return f"known:{key}:{statistic}"

    def advance(self, observed: Observed, past: Past) -> Floats:
        """Only labels change the confirmed frauds."""
        return past.frauds.of(observed.rows, observed.keys, observed.sent)[0]

    def revise(self, observed: Observed, served: Observed, past: Past) -> Floats:
        return self.advance(observed, past)

    def kept(self, used: Collection[str], bundle_format: int) -> list[int]:
        """Workers of the first release kept all that their bundles can read."""
        if bundle_format == 1:
            return list(range(self.numbers.index(FEED) + 1))
        return super().kept(
            {*used, *(self.source(key, "frauds") for key in self.profile.keys)}, bundle_format
        )

    def columns(self, source: str) -> tuple[str, ...]:
        if source in self._of_a_key:
            return tuple(map(column_of, self.profile.keys[self._of_a_key[source][0]]))
        return self.profile.key_columns if source in self._shared else ()

    def describe(self, source: str, value: float | str | None, fields: Mapping[str, str]) -> str:
        span = describe_span(value) if isinstance(value, float) else ""
        if source in (FEED, SILENCE):
            heard = f"the newest confirmed fraud of any client was made {span} ago"
            return heard if span else _WHEN_MISSING[source]
        if source in self._shared:
            keys = f"{self._shared[source]} of this transaction's keys"
            if not span:
                return f"no confirmed fraud shares {keys}"
            return f"within {span}, {keys} shared one confirmed fraud, or each had very many"
        key, statistic = self._of_a_key[source]
        who = subject(self.profile, key, fields)
        if not isinstance(value, float) or (value == 0 and statistic in ("frauds", "recent")):
            return _WHEN_MISSING.get(statistic, "no confirmed fraud is known for {key}").format(key=who)
        return _DESCRIPTIONS[statistic].format(key=who, value=format_number(value), span=span)

    def offer(self, rows: TrainingRows) -> Offer:
        """Only what `fraud_ages` measures. Alerts and bundles of format 1 read the other numbers.

        A fraud older than the fitting rows go back reads as none, except on a key where fraud lasts.
        """
        horizon = self.profile.horizon_seconds
        memory = min(max(rows.span, rows.label_delay + _SHORTEST_MEMORY), horizon)
        old = (rows.label_delay + memory) / 2
        memories = {key: horizon if self._lasts(rows, key, old) else memory for key in self.profile.keys}
        caps = {
            source: memories[key]
            for source, (key, statistic) in self._of_a_key.items()
            if statistic in ("since_latest", *fraud_ages.STATISTICS) and statistic != "shared_keys"
        } | dict.fromkeys(self._shared, max(memories.values()))
        offer: Offer = {source: _age(source, cap, direction=-1) for source, cap in caps.items()}
        for source in (self.source(key, "shared_keys") for key in memories if memories[key] == horizon):
            offer[source] = Feature(
                source, "value", (source,), float(len(memories)), missing=0.0, direction=1
            )
        offer[SILENCE] = _age(SILENCE, memory, direction=1)
        return dict.fromkeys(offer, TOO_SHORT) if np.isnan(rows.number(FEED)[: rows.fitting]).all() else offer

    def _lasts(self, rows: TrainingRows, key: str, old: float) -> bool:
        """Whether fraud goes on where a key's newest known fraud is old, as it does on a stolen card."""
        marked = rows.number(self.source(key, "since_latest")) > old
        rate = rows.is_fraud[marked].sum() / (rows.weights[marked].sum() + _DOUBT)
        usual = float(np.average(rows.is_fraud, weights=rows.weights))
        return bool(rate >= max(_LASTING_RATE, _LASTING_LIFT * usual))


def _age(source: str, cap: float, direction: int) -> Feature:
    most = float(np.float32(cap))
    return Feature(source, "value", (source,), most=most, missing=most, direction=direction)
