"""Alerts that can be read alone: the reasons, the client's history and the links to known fraud, in words."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from features.clock import span_words
from features.families import frauds as known_fraud
from features.families import history
from features.families.frauds import KnownFrauds
from features.keys import describe
from features.profile import CLIENT
from features.values import public_id
from scoring.outputs import Alert, Client, ClientHistory, Link, Reason, Score
from scoring.scorer import Scored, Scorer

REASONS = 5
LINKS = 3


def explain(
    scorer: Scorer, scored: Scored, known: KnownFrauds, at: Sequence[int], scores: Sequence[Score]
) -> list[Alert]:
    """An alert for each of the rows `at`, which carries the given score's fields."""
    profile, manifest, observed = scorer.profile, scorer.manifest, scored.observed
    rows, keys = observed.rows.take(at), observed.keys[at]
    ranked = _ranked(scorer, scored, at, 1)
    thresholds = manifest.policy.thresholds(rows.amount).tolist()
    sent = None if observed.sent is None else observed.sent[at]
    partial, latest = scorer.sources.keys.partial(rows).tolist(), known.of(rows, keys, sent)[1]
    count_columns = [known.names.index(f"known:{key}:frauds") for key in profile.keys]
    alerts = []
    for own, (row, score, fields) in enumerate(
        zip(at, scores, scorer.sources.keys.fields(rows), strict=True)
    ):
        time, amount = rows.time.item(own), rows.amount.item(own)
        past = [
            None if value != value else round(value, 2)
            for value in observed.history[row, : history.SPREAD].tolist()
        ]
        counts = observed.known[row, count_columns].tolist()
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
                client=Client(f"{keys.item(own, 0):016x}", describe(profile, CLIENT, fields), partial[own]),
                threshold=thresholds[own],
                expected_loss=round(score.score * amount, 2),
                history=ClientHistory(
                    int(past[history.TRANSACTIONS] or 0),
                    past[history.MEAN],
                    past[history.SINCE_FIRST],
                    past[history.SINCE_LATEST],
                ),
                reasons=list(_reasons(scorer, scored, row, ranked[own], fields)),
                links=list(_links(known, counts, latest[own].tolist(), time, fields)),
                fields=fields,
            )
        )
    return alerts


def against(scorer: Scorer, scored: Scored, row: int) -> list[Reason]:
    """The sources that lowered a row's score most."""
    lowering = [(reason, weight) for reason, weight in _ranked(scorer, scored, [row], -1)[0] if weight < 0]
    (fields,) = scorer.sources.keys.fields(scored.observed.rows.take([row]))
    return list(_reasons(scorer, scored, row, lowering, fields))


def _ranked(scorer: Scorer, scored: Scored, at: Sequence[int], sign: int) -> list[list[tuple[int, float]]]:
    """For each row, the reasons that moved its score most in one direction, and at least one.

    Features made from one source are one reason.
    """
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
            found = scorer.sources.value(scored.values, scored.observed.rows.words, row, name)
            yield Reason(name, found, weight, scorer.sources.words(name, found, fields))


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
