"""What `rules push` checks first: that every name is known, and what the rules do to recent traffic."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, OFFSET_END

from features.errors import BadInput
from features.families.history import History
from features.families.known_fraud import KnownFraud
from features.families.signals import Signals
from features.observed import Observed
from features.profile import load_profile
from features.rows import Mask, Rows
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from ingest.messages.json_format import parse
from ingest.messages.unwrapping import Unwrapper
from ingest.spellings import flattened, fold, is_empty
from scoring.bundle import Bundle, without_model
from scoring.decision import DECLINE, Matches, decide
from scoring.records import Record
from scoring.rules.rule_set import RuleSet
from scoring.rules.rulebook import action_codes
from scoring.rules.trial import both_in_shadow
from scoring.scorer import Scorer
from stream.clients import kafka
from stream.state.models import Models
from stream.state.namespace import Namespace
from stream.state.registry import registry_of
from stream.state.store import Store

RECENT = 5000
"""About so many of the topic's latest transactions are recent traffic."""
MOST_STOPPED, MOST_DECLINED = 0.05, 0.02
"""It is unusual to stop, or to decline, a greater share of payments that the set in force does not."""
_MOST_BYTES = 64 << 20
_TAKE_UP = 5.0
"""Seconds for workers to take up a promotion and say so."""


@dataclass(frozen=True)
class Effect:
    payments: int
    shares: list[float | None]
    """What each rule matches, or None if it reads history or signals, and those are kept for no payment."""
    stopped: float
    declined: float
    """The shares that the set stops and declines, and that the one in force does not."""
    untried: Sequence[str] = ()
    """The new rules that would stop payments, and have no share."""

    @property
    def is_unusual(self) -> bool:
        return self.stopped > MOST_STOPPED or self.declined > MOST_DECLINED


def served_bundles(namespace: Namespace) -> list[Bundle]:
    """Those that the rules must fit: the workers', and the promoted one, which comes last."""
    models, deadline = Models(namespace), time.monotonic() + _TAKE_UP
    promoted = models.promotions()[-1:]
    while promoted and models.serving() != promoted and time.monotonic() < deadline:
        time.sleep(0.1)
    if ids := dict.fromkeys([*(id_ for id_ in models.serving() if id_ not in promoted), *promoted]):
        return list(map(models.bundle, ids))
    return [without_model(profile)] if (profile := namespace.profile()) else []


def recent_messages(namespace: Namespace) -> list[bytes | None]:
    """The latest transactions, as plain JSON."""
    settings, profile = namespace.settings, namespace.profile() or load_profile()
    if settings.topic("transactions") not in kafka.reach(settings)[1].topics:
        return []
    with closing(kafka.reader(settings)) as reader:
        which = kafka.partitions(reader, [settings.topic("transactions")])
        starts, ends = (kafka.offsets_at(reader, which, moment) for moment in (OFFSET_BEGINNING, OFFSET_END))
        share = RECENT // (sum(starts[p] < ends[p] for p in which) or 1)
        spans = {p: (max(starts[p], ends[p] - share), ends[p]) for p in which}
        values, size = list[bytes | None](), 0
        for messages in kafka.read_spans(reader, spans):
            values += (message.value() for message in messages)
            if (size := size + sum(map(len, messages))) > _MOST_BYTES:
                break
    return list(Unwrapper(profile, registry_of(namespace), takes_updates=False).all(values, {}))


def check_names(namespace: Namespace, scorer: Scorer, messages: list[bytes | None]) -> None:
    """Raises BadInput for a column that no file, profile or recent message has, or of another kind."""
    manifest, fields = scorer.manifest, _filled_fields(messages)
    named = {*scorer.profile.named, *manifest.columns, *manifest.other_columns}
    folded = set(map(fold, {*fields, *namespace.columns()})) - set(map(fold, named))
    try:
        scorer.rulebook.check_columns(
            lambda name: name in named or fold(name) in folded,
            {*named, *fields},
            "that the namespace has seen",
        )
    except BadInput as error:
        cure = "list it under `ignored` in the profile, and give that with --profile"
        raise BadInput(f"{error} If it is yet to come, {cure}.") from None
    rows, filled = Decoder(scorer.profile, scorer.schema).transactions(messages).rows, set(map(fold, fields))
    for column in sorted(scorer.schema.optional) if len(rows) else ():
        is_number, field = column in scorer.schema.numbers, scorer.schema.field(column)
        missing = np.isnan(rows.number(column)) if is_number else rows.token(column) == 0
        if missing.all() and fold(field) in filled and field not in scorer.profile.secret:
            kind = "a number" if is_number else "a date or a text"
            raise BadInput(
                f'Rule "{scorer.rulebook.columns[field]}" reads `{field}` as {kind}, '
                "and no recent payment has one there. A text goes in single quotes."
            )


def _filled_fields(messages: Iterable[bytes | None]) -> set[str]:
    fields: set[str] = set()
    for message in messages:
        with suppress(Rejected):
            fields.update(name for name, value in flattened(parse(message)) if not is_empty(value))
    return fields


def effect(namespace: Namespace, scorer: Scorer, in_force: RuleSet, messages: list[bytes | None]) -> Effect:
    """Of the scorer's rules on these transactions, with the scores and the past that they were served."""
    tested, both = scorer.rule_set, scorer.with_rules(both_in_shadow(scorer.rule_set, in_force))
    rows = Decoder(both.profile, both.schema).transactions(messages).rows
    if not (len(rows) and tested.rules):
        return Effect(0, [], 0.0, 0.0)
    store, records = Store(namespace, both.profile), namespace.records(rows.ids)
    observed, served = _as_served(store, both, rows, records)
    scores = np.array([record.score if record else np.nan for record in records])
    matched = both.rulebook.match(both.catalog, observed, both.catalog.read(observed), scores).matched
    stateful = [bool({History, Signals} & both.rulebook.families_read(n)) for n in range(matched.shape[1])]
    matched &= served[:, None] | ~np.array(stateful)
    count = len(tested.rules)

    def actions(rule_set: RuleSet, own: Mask) -> np.ndarray:
        match = (lambda _: Matches(own, action_codes(rule_set.rules))) if rule_set.rules else None
        return decide(scores, rows.amount, both.manifest.policy, (), match).actions

    def share(which: Mask) -> float:
        """A rule on history or signals shows only among the payments that still have them."""
        return float(max(which.mean(), which[served].mean() if served.any() and any(stateful) else 0))

    new, old = actions(tested, matched[:, :count]), actions(in_force, matched[:, count:])
    among = [served if stateful[n] else np.ones(len(rows), np.bool_) for n in range(count)]
    shares = [float(matched[own, n].mean()) if own.any() else None for n, own in enumerate(among)]
    untried = [
        rule.name
        for rule, own in zip(tested.rules, shares, strict=True)
        if own is None and not rule.shadow and rule.action != "approve" and rule not in in_force.rules
    ]
    return Effect(len(rows), shares, share(new > old), share((new == DECLINE) & (old != DECLINE)), untried)


def _as_served(
    store: Store, scorer: Scorer, rows: Rows, records: list[Record | None]
) -> tuple[Observed, Mask]:
    """Also tells which rows are in the late-identity window. Only they have identities and a past."""
    catalog, places = scorer.catalog, {id_: row for row, id_ in enumerate(rows.ids)}
    recalled = {f.name: np.full((len(rows), len(f.numbers)), np.nan, np.float32) for f in catalog.stateful}
    known = {id_: record for id_, record in zip(rows.ids, records, strict=True) if record}
    served = np.zeros(len(rows), np.bool_)
    for earlier, kept in store.recall(list(known), list(known.values())) if known else ():
        at = [places[id_] for id_ in kept.rows.ids]
        if earlier.profile.signals == scorer.profile.signals:
            served[at] = True
            rows.join(at, kept.rows.leading(scorer.profile.identity_schema))
            for name, numbers in kept.recalled.items():
                recalled[name][at] = numbers
    observed = Observed(rows, catalog.keys.of(rows), recalled=recalled)
    if scorer.rulebook.reads(KnownFraud):
        frauds = store.frauds.up_to(store.refresh().text("frauds"))
        recalled[KnownFraud.name] = frauds.of(rows, observed.keys, None)[0]
    return observed, served
