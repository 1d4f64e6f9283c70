"""The pure step: events and the state that they touch go in, and decisions and changes come out."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from features.families.frauds import KnownFraud, KnownFrauds, client_link, pack_links
from features.families.history import States
from features.labels import Report, add_report, spells
from features.observed import Observed
from features.rows import Doubles, Integers, Rows
from features.time_limits import TimeLimits
from ingest.messages.decoder import Rejected
from scoring import recent
from scoring.outputs import Listed
from scoring.reasons import explain
from scoring.records import Record, from_waiting, identity_hashes, to_waiting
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
    """The step changes the records, the histories and the known frauds in place."""

    records: dict[str, Record]
    """For those of the events' ids that have one."""
    histories: States
    """In the order of `Step.history_keys`."""
    known: KnownFrauds
    lists: Mapping[int, Listed]
    recall: Callable[[list[str], list[Record]], list[tuple[Scorer, Observed]]]
    """The served inputs of those transactions that are still kept, with the model that scored them."""
    times: TimeLimits = field(default_factory=TimeLimits)


@dataclass
class Outcome:
    changed: dict[str, Record] = field(default_factory=dict)
    frauds: list[KnownFraud] = field(default_factory=list)
    recent: dict[int, Observed] = field(default_factory=dict)
    decided: list[tuple[str, Record]] = field(default_factory=list)
    """To publish: new decisions, and the stored ones of events that came again."""
    rejects: list[tuple[str, int, Rejected]] = field(default_factory=list)
    """Each with the name of its field in Events, and its row there."""
    scored: Scored | None = None
    """The new transactions."""
    repeats: int = 0
    revised: int = 0


class Step:
    """One batch. It names the state that it needs, and can run again if that state proves stale."""

    def __init__(self, scorer: Scorer, events: Events) -> None:
        self.scorer, self.events = scorer, events
        labelled = [id_ for id_, _ in events.labels]
        self.ids = list(dict.fromkeys([*events.transactions.ids, *events.identities.ids, *labelled]))
        self.keys = scorer.sources.keys.of(events.transactions)
        self.history_keys, self.slots = scorer.sources.history.slots(self.keys)

    def run(self, state: State, settled_labels: frozenset[int] = frozenset()) -> Outcome:
        """`settled_labels` were applied before. Their order matters, so they must not be applied again."""
        outcome = Outcome()
        self._take_labels(state, outcome, settled_labels)
        if len(self.events.identities):
            self._take_identities(state, outcome)
        if len(self.events.transactions):
            self._take_transactions(state, outcome)
        return outcome

    def _take_labels(self, state: State, outcome: Outcome, settled: frozenset[int]) -> None:
        labelled = {}
        for row, (id_, report) in enumerate(self.events.labels):
            if (
                report.reported_at is not None
                and not state.times.earliest <= report.reported_at <= state.times.latest
            ):
                outcome.rejects.append(("labels", row, self._bad_time("reported_at", report.reported_at)))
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
            rows, at = served.rows, [late.pop(id_) for id_ in served.rows.ids]
            records = [state.records[id_] for id_ in rows.ids]
            for record, row in zip(records, at, strict=True):
                record.identity, record.joined, record.revision = hashes[row], True, record.revision + 1
            rows.join(np.arange(len(rows)), identities.take(at))
            sent = None if self.events.identities_sent is None else self.events.identities_sent[at]
            _decide(scorer, state, outcome, rows, scorer.sources.keys.of(rows), served.history, records, sent)
            outcome.revised += len(rows)
        reason = "The identity came after its transaction had left the late-identity window."
        outcome.rejects += [
            ("identities", row, Rejected("identity-too-late", reason)) for row in late.values()
        ]

    def _take_transactions(self, state: State, outcome: Outcome) -> None:
        transactions, sources = self.events.transactions, self.scorer.sources
        fresh: dict[str, Record] = {}
        new, again = [], []
        sent = self.events.transactions_sent
        outliers = set() if sent is None else set(state.times.outliers(transactions.time, sent))
        for row, id_ in enumerate(transactions.ids):
            record = state.records.get(id_) or Record()
            if record.model or id_ in fresh:
                again.append(row)
            elif row in outliers:
                reject = self._bad_time(self.scorer.profile.time, transactions.time.item(row))
                outcome.rejects.append(("transactions", row, reject))
            else:
                new.append(row)
                fresh[id_] = record
        if new:
            at, records = np.array(new), list(fresh.values())
            rows, keys = transactions.take(at), self.keys[at]
            identity = self.scorer.profile.identity_schema
            hashes = identity_hashes(rows, identity).tolist()
            for record, time, amount, own in zip(
                records, rows.time.tolist(), rows.amount.tolist(), hashes, strict=True
            ):
                # A whole number packs smaller, which keeps the usual record within 128 bytes.
                record.time = int(time) if time.is_integer() else time
                record.amount, record.identity = amount, record.identity or own
            if waiting := {row: record.waiting for row, record in enumerate(records) if record.waiting}:
                rows.join(list(waiting), from_waiting(list(waiting.values()), identity))
                keys = sources.keys.of(rows)
            history = sources.history.advance(rows, self.slots[at], state.histories)
            sent = None if sent is None else sent[at]
            outcome.scored = _decide(self.scorer, state, outcome, rows, keys, history, records, sent)
            state.records.update(fresh)
        for row, links in zip(again, pack_links(self.keys[again]) if again else (), strict=True):
            id_ = transactions.ids[row]
            record = state.records[id_]
            payment = (transactions.time[row], transactions.amount[row], client_link(links))
            if payment == (record.time, record.amount, client_link(record.links)):
                outcome.decided.append((id_, record))
                outcome.repeats += 1
            else:
                reason = f"{self.scorer.profile.id} {id_} was used for another time, amount or client."
                outcome.rejects.append(("transactions", row, Rejected("id-reused", reason)))

    def _bad_time(self, name: str, time: float) -> Rejected:
        reason = (
            f"{name} is {self.scorer.profile.clock.words(time)}, far from the stream's own time. Check its "
            "unit and year. If traffic really paused for so long, raise FRAUDLINE_TIME_JUMP."
        )
        return Rejected("bad-time", reason)


def _decide(
    scorer: Scorer,
    state: State,
    outcome: Outcome,
    rows: Rows,
    keys: Integers,
    history: np.ndarray,
    records: list[Record],
    sent: Doubles | None,
) -> Scored:
    """Scores the rows, and fills in their records."""
    batch, model = recent.new_batch(), scorer.manifest.id
    for record, links, place in zip(records, pack_links(keys), count(batch << recent.ROW_BITS), strict=False):
        record.model, record.links, record.place, record.waiting = model, links, place, None
    # A label that was waiting may already count for later rows of this batch.
    decided = list(zip(rows.ids, records, strict=True))
    labelled = {id_: r for id_, r in decided if r.reports and any(report.fraud for report in r.reports)}
    _index_frauds(state, outcome, labelled)
    observed = outcome.recent[batch] = Observed(
        rows, keys, history, state.known.of(rows, keys, sent)[0], sent
    )
    scored = scorer.score(observed)
    for record, score, flagged in zip(records, scored.scores.tolist(), scored.flagged.tolist(), strict=True):
        record.score, record.flagged, record.listed = score, flagged, None
    if rows.long_codes:  # An entry from state format 2 names a long code as a 32-bit float rounds it.
        keys = np.hstack([keys, scorer.sources.keys.of(replace(rows, long_codes={}))])
    for row, entry in _listed(state.lists, keys).items():
        records[row].flagged, records[row].listed = entry.action == "block", entry
    # A revision of a flagged transaction is an alert even if it is no longer flagged.
    if alerted := [row for row, record in enumerate(records) if record.flagged or record.alert]:
        decisions = [records[row].decision(rows.ids[row]) for row in alerted]
        for row, alert in zip(alerted, explain(scorer, scored, state.known, alerted, decisions), strict=True):
            records[row].set_alert(alert)
    outcome.changed.update(decided)
    outcome.decided += decided
    return scored


def _index_frauds(state: State, outcome: Outcome, labelled: dict[str, Record]) -> None:
    frauds = [
        KnownFraud(id_, record.time, record.amount, record.links, spells(record.reports, record.time))
        for id_, record in labelled.items()
        if record.reports and record.model
    ]
    if frauds:
        state.known.add(frauds)
        outcome.frauds += frauds


def _listed(lists: Mapping[int, Listed], keys: Integers) -> dict[int, Listed]:
    """The entry that decides each matching row. A block outranks an allow."""
    matches = defaultdict(list)
    for row, link in np.argwhere(np.isin(keys, list(lists))).tolist() if lists else ():
        matches[row].append(lists[int(keys[row, link])])
    return {row: min(entries, key=lambda entry: entry.action != "block") for row, entries in matches.items()}
