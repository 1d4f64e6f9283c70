"""Alerts that can be read alone: the reasons, the client's history and the links to known fraud, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from features import history, known_fraud
from features.clock import span_words
from features.keys import describe
from features.known_fraud import KnownFrauds
from features.profile import CLIENT
from features.values import public_id
from scoring.decisions import Alert, Client, ClientHistory, Link, Reason, Score
from scoring.scorer import Scored, Scorer

REASONS = 5
LINKS = 3


def explain(
    scorer: Scorer, scored: Scored, known: KnownFrauds, at: Sequence[int], scores: Sequence[Score]
) -> list[Alert]:
    """An alert for each of the rows `at`, which carries the given score's fields."""
    profile, manifest, observed = scorer.profile, scorer.manifest, scored.observed
    rows, keys = observed.rows.take(at), observed.keys[at]
    weights = scorer.forest.contributions(scored.matrix[at]) * manifest.calibration.slope
    thresholds = manifest.policy.thresholds(rows.amount).tolist()
    partial, latest = scorer.sources.keys.partial(rows).tolist(), known.of(rows, keys)[1]
    alerts = []
    for own, (row, score) in enumerate(zip(at, scores, strict=True)):
        fields, time, amount = (
            scorer.sources.keys.fields(rows, own),
            float(rows.time[own]),
            float(rows.amount[own]),
        )
        past = [
            None if value != value else round(value, 2)
            for value in observed.history[row, : history.SPREAD].tolist()
        ]
        counts = observed.known[row, known_fraud.FRAUDS : -1 : len(known_fraud.WORDS)].tolist()
        alerts.append(
            Alert(
                score.id,
                score.score,
                score.flagged,
                score.revision,
                score.model,
                score.listed,
                amount=amount,
                time=profile.clock.write(time),
                client=Client(f"{keys[own, 0]:016x}", describe(profile, CLIENT, fields), partial[own]),
                threshold=thresholds[own],
                expected_loss=round(score.score * amount, 2),
                history=ClientHistory(
                    int(past[history.TRANSACTIONS] or 0),
                    past[history.MEAN],
                    past[history.SINCE_FIRST],
                    past[history.SINCE_LATEST],
                ),
                reasons=list(_reasons(scorer, scored, row, weights[own], fields)),
                links=list(_links(known, counts, latest[own].tolist(), time, fields)),
                fields=fields,
            )
        )
    return alerts


def _reasons(
    scorer: Scorer, scored: Scored, row: int, weights: np.ndarray, fields: dict[str, str]
) -> Iterator[Reason]:
    """The sources that raised the score most. Features made from one source are one reason."""
    sources, totals = scorer.sources, np.bincount(scorer.reason_of, weights)
    for rank, reason in enumerate(np.argsort(-totals, kind="stable")[:REASONS].tolist()):
        if rank and totals[reason] <= 0:
            return
        name, at = scorer.reasons[reason]
        feature = scorer.manifest.features[at]
        if feature.kind == "projection":
            value = None if np.isnan(number := float(scored.matrix[row, at])) else round(number, 3)
            text = (
                f"{len(feature.sources)} columns from {feature.sources[0]} to {feature.sources[-1]} together"
            )
            yield Reason(
                name,
                value,
                round(float(totals[reason]), 3),
                f"{text} are {'missing' if value is None else value}",
            )
        else:
            found = sources.value(scored.values, scored.observed.rows.words, row, name)
            yield Reason(name, found, round(float(totals[reason]), 3), sources.words(name, found, fields))


def _links(
    known: KnownFrauds, counts: list[float], latest: list[int], time: float, fields: dict[str, str]
) -> Iterator[Link]:
    """The client's frauds first, then those of the narrowest keys."""
    profile = known.profile
    found = [link for link in zip(profile.keys, counts, latest, strict=True) if link[1] > 0 and link[2] >= 0]
    found.sort(key=lambda link: (link[0] != CLIENT, -len(profile.keys[link[0]]), link[1]))
    for key, count, handle in found[:LINKS]:
        fraud, spell = known.report(handle)
        who = "1 confirmed fraud shares" if count == 1 else f"{count:.0f} confirmed frauds share"
        who = f"At least {who}" if count == known_fraud.MOST else who
        when = f"{'reported' if spell.timed else 'made'} {span_words(time - spell.start)} ago"
        text = f"{who} {describe(profile, key, fields)}, {'' if count == 1 else 'the latest '}{when}"
        yield Link(key, int(count), public_id(fraud.id), text)
