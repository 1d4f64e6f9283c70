"""Alerts that can be read alone: the reasons, the client's history and the links to known fraud, in words."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import asdict

from features.clock import describe_span
from features.families import history_names
from features.families.frauds import MOST, ConfirmedFrauds
from features.families.known_fraud import KnownFraud
from features.keys import describe_key
from features.observed import Observed
from features.profile import CLIENT
from features.rows import Floats
from features.values import public_id
from scoring.outputs import Alert, Client, ClientHistory, Link, Reason, Score
from scoring.rules.wording import describe_matches
from scoring.scorer import Scored, Scorer

REASONS = 5
LINKS = 3
_HISTORY = ("transactions", "mean_amount", "since_first", "since_latest")
"""In the order of `ClientHistory`."""


def explain(
    scorer: Scorer, scored: Scored, known: ConfirmedFrauds, at: Sequence[int], scores: Sequence[Score]
) -> list[Alert]:
    """An alert for each of the rows `at`, which carries the given score's fields."""
    profile, manifest, observed = scorer.profile, scorer.manifest, scored.observed
    rows, keys = observed.rows.take(at), observed.keys[at]
    ranked = _ranked(scorer, scored, at, 1)
    thresholds = manifest.policy.thresholds(rows.amount).tolist()
    sent = None if observed.sent is None else observed.sent[at]
    is_partial, latest = scorer.catalog.keys.partial(rows).tolist(), known.of(rows, keys, sent)[1]
    counts = _numbers(scorer, scored, at, [KnownFraud.source(key, "frauds") for key in profile.keys])
    histories = _numbers(
        scorer, scored, at, [history_names.source(CLIENT, statistic) for statistic in _HISTORY]
    )
    fields, alerts = scorer.catalog.keys.fields(rows), []
    texts = scorer.catalog.fields(Observed(rows, keys), fields)
    matched = describe_matches(scorer, scored, at, texts)
    for own, (row, score) in enumerate(zip(at, scores, strict=True)):
        time, amount = rows.time.item(own), rows.amount.item(own)
        transactions, *past = (
            None if value != value else round(value, 2) for value in histories[own].tolist()
        )
        client = describe_key(profile, CLIENT, fields[own])
        matches, by_rule = matched[own]
        alert = Alert(
            **asdict(score),
            amount=amount,
            time=profile.clock.write(time),
            client=Client(f"{keys.item(own, 0):016x}", client, is_partial[own]),
            threshold=thresholds[own] if manifest.has_model else None,
            expected_loss=None if score.score is None else round(score.score * amount, 2),
            history=ClientHistory(int(transactions or 0), *past),
            reasons=[
                *([] if score.listed else by_rule),
                *_reasons(scorer, scored, row, ranked[own], texts[own]),
            ],
            links=list(_links(known, counts[own].tolist(), latest[own].tolist(), time, fields[own])),
            fields=fields[own],
            matches=matches,
        )
        alerts.append(alert)
    return alerts


def _numbers(scorer: Scorer, scored: Scored, at: Sequence[int], sources: list[str]) -> Floats:
    return scored.values.numbers[np.ix_(at, [scorer.catalog.numbers[source] for source in sources])]


def against(scorer: Scorer, scored: Scored, row: int) -> list[Reason]:
    """The sources that lowered a row's score most."""
    lowering = [(reason, weight) for reason, weight in _ranked(scorer, scored, [row], -1)[0] if weight < 0]
    rows = scored.observed.rows.take([row])
    (fields,) = scorer.catalog.fields(
        Observed(rows, scored.observed.keys[[row]]), scorer.catalog.keys.fields(rows)
    )
    return list(_reasons(scorer, scored, row, lowering, fields))


def _ranked(scorer: Scorer, scored: Scored, at: Sequence[int], sign: int) -> list[list[tuple[int, float]]]:
    """For each row, the reasons that moved its score most in one direction, and at least one.

    Features made from one source are one reason.
    """
    if not scorer.forest:
        return [[] for _ in at]
    weights = np.zeros((len(at), len(scorer.reasons)))
    np.add.at(weights.T, scorer.reason_of, scorer.forest.contributions(scored.matrix[at]).T)
    best = np.argsort(-sign * weights, axis=1, kind="stable")[:, :REASONS]
    weights = (np.take_along_axis(weights, best, 1) * scorer.manifest.calibration.slope).round(3)
    rows = (list(zip(*row, strict=True)) for row in zip(best.tolist(), weights.tolist(), strict=True))
    return [[pair for pair in row if sign * pair[1] > 0] or row[:1] for row in rows]


def _reasons(
    scorer: Scorer, scored: Scored, row: int, ranked: Iterable[tuple[int, float]], fields: dict[str, str]
) -> Iterator[Reason]:
    for reason, weight in ranked:
        name, at = scorer.reasons[reason]
        if (feature := scorer.manifest.features[at]).kind == "projection":
            value = None if np.isnan(number := scored.matrix.item(row, at)) else round(number, 3)
            columns = f"{len(feature.sources)} columns from {feature.sources[0]} to {feature.sources[-1]}"
            yield Reason(
                name, value, weight, f"{columns} together are {'missing' if value is None else value}"
            )
        else:
            found = scorer.catalog.value(scored.values, scored.observed.rows.vocabulary, row, name)
            family, usual = scorer.catalog.family_of[name], scorer.manifest.usual.get(name)
            beside = usual.beside(found, partial(family.show, name), family.counts(name)) if usual else ""
            yield Reason(name, found, weight, family.describe(name, found, fields) + beside)


def _links(
    known: ConfirmedFrauds, counts: list[float], latest: list[int], time: float, fields: dict[str, str]
) -> Iterator[Link]:
    """The client's frauds first, then those of the narrowest keys."""
    profile = known.profile
    found = [link for link in zip(profile.keys, counts, latest, strict=True) if link[1] > 0 and link[2] >= 0]
    found.sort(key=lambda link: (link[0] != CLIENT, -len(profile.keys[link[0]]), link[1]))
    for key, count, handle in found[:LINKS]:
        fraud, interval = known.report(handle)
        who = "1 confirmed fraud shares" if count == 1 else f"{count:.0f} confirmed frauds share"
        who = f"At least {who}" if count == MOST else who
        when = f"{'reported' if interval.timed else 'made'} {describe_span(time - interval.start)} ago"
        text = f"{who} {describe_key(profile, key, fields)}, {'' if count == 1 else 'the latest '}{when}"
        yield Link(key, int(count), public_id(fraud.id), text)
