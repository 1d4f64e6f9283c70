"""The pure step: events and the state that they touch go in, and decisions and changes come out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from features.families.family import Past
from features.families.frauds import ConfirmedFraud, pack_links
from features.labels import Report, add_report, intervals
from features.observed import Observed
from features.rows import Doubles, Rows
from features.time_limits import TimeLimits
from ingest.messages.fields import Rejected, bad_time
from scoring import recent
from scoring.decision import DECLINE, Decisions
from scoring.outputs import Listed
from scoring.reasons import explain
from scoring.records import Record, Ruling, from_waiting, id_reused, identity_hashes, to_waiting
from scoring.scorer import Scored, Scorer

MAX_REPORTS = 100


@dataclass(frozen=True)
class Events:
    transactions: Rows
    identities: Rows
    labels: Sequence[tuple[str, Report]]
    transactions_sent: Doubles | None = None
    identities_sent: Doubles | None = None
    """Kafka's timestamps, in epoch seconds. With None, they came after every label."""


@dataclass(frozen=True)
class State:
    """The step changes the records and the past in place."""

    records: dict[str, Record]
    """For those of `Step.ids` that have one."""
    past: Past
    """With the states of `Step.state_keys`."""
    lists: Mapping[int, Listed]
    recall: Callable[[list[str], list[Record]], list[tuple[Scorer, Observed]]]
    """The served inputs of those transactions that are still kept, with the model and rules that decided."""
    times: TimeLimits = field(default_factory=TimeLimits)
    erased: frozenset[str] = frozenset()
    """Those of `Step.ids` whose events are passed over, and leave no trace."""


@dataclass
class Outcome:
    changed: dict[str, Record] = field(default_factory=dict)
    frauds: list[ConfirmedFraud] = field(default_factory=list)
    recent: dict[int, tuple[Scorer, Observed]] = field(default_factory=dict)
    decided: list[tuple[str, Record]] = field(default_factory=list)
    """To publish: new decisions, and the stored ones of events that came again."""
    rejects: list[tuple[str, int, Rejected]] = field(default_factory=list)
    """Each with the name of its field in Events, and its row there."""
    scored: Scored | None = None
    """The new transactions."""
    repeats: int = 0
    revised: int = 0
    erased: int = 0
    """Transactions that came again after their erasure."""
    filled: Counter[int] = field(default_factory=Counter)
    """By cohort of signals, how many earlier transactions a `FillStep` gave it."""


class Step:
    """One batch. It names the state that it needs, and can run again if that state proves stale."""

    def __init__(self, scorer: Scorer, events: Events) -> None:
        self.scorer, self.events = scorer, events
        labelled = [id_ for id_, _ in events.labels]
        self.ids = list(dict.fromkeys([*events.transactions.ids, *events.identities.ids, *labelled]))
        self.keys = scorer.catalog.keys.of(events.transactions)
        observed = Observed(events.transactions, self.keys)
        self.state_keys = {family.name: np.unique(family.keys(observed)) for family in scorer.catalog.keyed}

    def run(self, state: State, settled_labels: frozenset[int] = frozenset()) -> Outcome:
        """`settled_labels` were applied before. Their order matters, so they must not be applied again."""
        outcome = Outcome()
        self._take_labels(state, outcome, settled_labels)
        if len(self.events.identities):
            self._take_identities(state, outcome)
        if len(self.events.transactions):
            self._take_transactions(state, outcome)
        if state.erased:
            outcome.recent = {batch: (by, _own_texts(seen)) for batch, (by, seen) in outcome.recent.items()}
        return outcome

    def _take_labels(self, state: State, outcome: Outcome, settled: frozenset[int]) -> None:
        labelled = {}
        for row, (id_, report) in enumerate(self.events.labels):
            if id_ in state.erased:
                continue
            if report.reported_at is not None and not state.times.allow_report(report.reported_at):
                reject = bad_time(self.scorer.profile, "reported_at", report.reported_at)
                outcome.rejects.append(("labels", row, reject))
                continue
            record = state.records.setdefault(id_, Record())
            if (reports := add_report(record.reports or (), report)) == record.reports:
                continue
            if len(reports) > MAX_REPORTS:
                reason = f"The transaction already has {MAX_REPORTS} different labels."
                outcome.rejects.append(("labels", row, Rejected("too-many-labels", reason)))
                continue
            if row in settled:  # Not before the refusal, whose dead letter may never have been delivered.
                continue
            # Most labels of honest transactions withdraw nothing, and would only swell the log.
            if any(report.fraud for report in (*(record.reports or ()), report)):
                labelled[id_] = record
            record.reports, outcome.changed[id_] = reports, record
        _index_frauds(state, outcome, labelled)

    def _take_identities(self, state: State, outcome: Outcome) -> None:
        identities = self.events.identities
        hashes = identity_hashes(identities, identities.schema).tolist()
        late: dict[str, int] = {}
        for row, id_ in enumerate(identities.ids):
            if id_ in state.erased:
                continue
            record = state.records.get(id_) or state.records.setdefault(id_, Record())
            if hashes[row] in (0, hashes[late[id_]] if id_ in late else record.identity):
                # The revision that it caused may have been stored and never delivered.
                outcome.decided += [(id_, record)] if record.revision else []
            elif record.joined or id_ in late:
                reason = "The transaction already has a different identity."
                outcome.rejects.append(("identities", row, Rejected("id-reused", reason)))
            elif record.model:
                late[id_] = row
            else:
                record.identity, record.joined = hashes[row], True
                record.waiting = to_waiting(identities, row)
                outcome.changed[id_] = record
        for scorer, served in state.recall(list(late), [state.records[id_] for id_ in late]) if late else ():
            rows, at = served.rows.take(range(len(served.rows))), [late.pop(id_) for id_ in served.rows.ids]
            for id_, row in zip(rows.ids, at, strict=True):
                record = state.records[id_]
                record.identity, record.joined, record.revision = hashes[row], True, record.revision + 1
            rows.join(np.arange(len(rows)), identities.take(at))
            sent = None if self.events.identities_sent is None else self.events.identities_sent[at]
            _decide(scorer, state, outcome, Observed(rows, scorer.catalog.keys.of(rows), sent), served)
            outcome.revised += len(rows)
        reason = "The identity came after its transaction had left the late-identity window."
        outcome.rejects += [
            ("identities", row, Rejected("identity-too-late", reason)) for row in late.values()
        ]

    def _take_transactions(self, state: State, outcome: Outcome) -> None:
        transactions, sent = self.events.transactions, self.events.transactions_sent
        outliers = set() if sent is None else set(state.times.outliers(transactions.time, sent))
        new: dict[str, int] = {}
        repeated = []
        for row, id_ in enumerate(transactions.ids):
            if id_ in state.erased:
                outcome.erased += 1
            elif id_ in new or (id_ in state.records and state.records[id_].model):
                repeated.append(row)
            elif row in outliers:
                reject = bad_time(self.scorer.profile, self.scorer.profile.time, transactions.time.item(row))
                outcome.rejects.append(("transactions", row, reject))
            else:
                new[id_] = row
        if new:
            outcome.scored = _decide(self.scorer, state, outcome, self._open_records(state, [*new.values()]))
        if repeated:
            self._take_repeats(state, outcome, repeated)

    def _open_records(self, state: State, at: list[int]) -> Observed:
        """Gives each of these rows a record, and joins the identities that were waiting for them."""
        rows, keys, sent = self.events.transactions.take(at), self.keys[at], self.events.transactions_sent
        identity = self.scorer.profile.identity_schema
        records = [state.records.get(id_) or Record() for id_ in rows.ids]
        facts = rows.time.tolist(), rows.amount.tolist(), identity_hashes(rows, identity).tolist()
        for record, time, amount, inline in zip(records, *facts, strict=True):
            # A whole number packs smaller, which keeps the usual record within 128 bytes.
            record.time = int(time) if time.is_integer() else time
            record.amount, record.identity = amount, record.identity or inline
        state.records.update(zip(rows.ids, records, strict=True))
        if waiting := {row: record.waiting for row, record in enumerate(records) if record.waiting}:
            rows.join(list(waiting), from_waiting(list(waiting.values()), identity))
            keys = self.scorer.catalog.keys.of(rows)
        return Observed(rows, keys, None if sent is None else sent[at])

    def _take_repeats(self, state: State, outcome: Outcome, at: list[int]) -> None:
        transactions = self.events.transactions
        for row, links in zip(at, pack_links(self.keys[at]), strict=True):
            id_ = transactions.ids[row]
            record = state.records[id_]
            if record.is_of(transactions.time[row], transactions.amount[row], links):
                outcome.decided.append((id_, record))
                outcome.repeats += 1
            else:
                outcome.rejects.append(("transactions", row, id_reused(self.scorer.profile, id_)))


def _decide(
    scorer: Scorer, state: State, outcome: Outcome, observed: Observed, served: Observed | None = None
) -> Scored:
    """Scores rows and fills in their records. For a revision, `served` holds them as they were."""
    ids, batch, model = observed.rows.ids, recent.new_batch(), scorer.manifest.id
    records, places = [state.records[id_] for id_ in ids], count(batch << recent.ROW_BITS)
    for record, links, place in zip(records, pack_links(observed.keys), places, strict=False):
        record.model, record.links, record.place, record.waiting = model, links, place, None
    # A label that was waiting may already count for later rows of this batch.
    decided = list(zip(ids, records, strict=True))
    labelled = {id_: r for id_, r in decided if r.reports and any(report.fraud for report in r.reports)}
    _index_frauds(state, outcome, labelled)
    if served:
        scorer.catalog.revise(observed, served, state.past)
    else:
        scorer.catalog.advance(observed, state.past)
        for record in records if state.past.tracking.newest else ():
            record.cohort = state.past.tracking.newest
    outcome.recent[batch] = scorer, observed
    scored = scorer.score(observed, state.lists)
    _note_decisions(scorer, scored.decisions, records)
    # A revision of a flagged transaction is an alert even if it is no longer flagged.
    if alerted := [row for row, record in enumerate(records) if record.flagged or record.alert]:
        decisions = [records[row].decision(ids[row]) for row in alerted]
        for row, alert in zip(
            alerted, explain(scorer, scored, state.past.frauds, alerted, decisions), strict=True
        ):
            records[row].set_alert(alert)
    outcome.changed.update(decided)
    outcome.decided += decided
    return scored


def _own_texts(observed: Observed) -> Observed:
    """A vocabulary also has the texts of the rows that were passed over."""
    return replace(observed, rows=replace(observed.rows, vocabulary=observed.rows.used_vocabulary()))


def _note_decisions(scorer: Scorer, decisions: Decisions, records: list[Record]) -> None:
    unmatched = Ruling(scorer.rule_set.id) if scorer.rule_set.rules else None
    for record, score, flagged in zip(
        records, decisions.scores.tolist(), decisions.flagged.tolist(), strict=True
    ):
        record.score, record.flagged, record.listed, record.ruling = score, flagged, None, unmatched
    for row, entry in decisions.listed.items():
        records[row].listed = entry
    for row, names in scorer.matched_rules(decisions).items():
        records[row].ruling = Ruling(scorer.rule_set.id, names, decisions.actions.item(row) == DECLINE)


def _index_frauds(state: State, outcome: Outcome, labelled: dict[str, Record]) -> None:
    frauds = [
        ConfirmedFraud(id_, record.time, record.amount, record.links, intervals(record.reports, record.time))
        for id_, record in labelled.items()
        if record.reports and record.model
    ]
    if frauds:
        state.past.frauds.add(frauds)
        outcome.frauds += frauds
