"""The model report: how a bundle does on held-out rows, and which features it has and why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter
from sklearn import metrics

from features.rows import Doubles, Floats
from scoring.bundle import Manifest
from training.evaluation.held_out import Evaluation
from training.evaluation.metrics import Tested
from training.methods.blocks import spans
from training.reports.charts import FRAUD, GUIDE, LEGITIMATE, chart, number_ticks, percent_ticks, write_page
from training.reports.summary import figures_by_group, test_days

_BINS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8)
_ALERT_SHARES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class OperatingPoint:
    """What flagging from one threshold up would do."""

    threshold: float
    alerts: float
    """Their share of all transactions."""
    precision: float
    recall: float
    false_positive_rate: float
    money: float
    """The share of the frauds' amounts that is caught."""


def operating_points(
    thresholds: Doubles, ranks: Doubles, y: Floats, amount: Doubles, weight: Doubles
) -> list[OperatingPoint]:
    order = np.argsort(-ranks)
    flagged = np.searchsorted(-ranks[order], -thresholds, "right")
    sums = np.cumsum(np.array([y, 1 - y, y * np.abs(amount)])[:, order] * weight[order], axis=1)
    caught, false, money = np.pad(sums, ((0, 0), (1, 0)))[:, flagged]
    frauds, others, lost = sums[:, -1]
    with np.errstate(invalid="ignore"):
        shares = (caught + false) / (frauds + others), caught / (caught + false), caught / frauds
        table = np.array([thresholds, *shares, false / others, money / lost])
    return [OperatingPoint(*row) for row in table.T.tolist()]


def write_model_report(
    path: Path,
    manifest: Manifest,
    evaluation: Evaluation,
    notices: Sequence[str],
    tested: Tested,
    importance: Mapping[str, float],
    dropped: Mapping[str, str],
) -> None:
    """`notices` are the warnings that `train` prints."""
    total = sum(importance.values()) or 1
    shares = [(feature, importance.get(feature.name, 0) / total) for feature in manifest.features]
    by_reason = groupby(dropped, dropped.__getitem__)
    write_page(
        path,
        "model.html",
        manifest=manifest,
        period=test_days(evaluation),
        notices=notices,
        intervals=figures_by_group(evaluation),
        weighted=bool((tested.weight != 1).any()),
        held=_held_out(manifest, tested) if tested.has_both_classes else None,
        kept=sorted(shares, key=lambda pair: -pair[1]),
        dropped=[(spans(list(names)), reason) for reason, names in by_reason],
        dropped_count=len(dropped),
    )


def _held_out(manifest: Manifest, tested: Tested) -> dict[str, Any]:
    y, scores, amount, weight = tested.is_fraud, tested.scores, tested.amount, tested.weight
    cost = manifest.policy.review_cost
    ranks, threshold = (scores, manifest.policy.threshold) if cost is None else (scores * amount, cost)
    at = partial(operating_points, ranks=ranks, y=y, amount=amount, weight=weight)

    def flagging(shares: Doubles) -> Doubles:
        return np.unique(np.quantile(ranks, 1 - shares, weights=weight, method="inverted_cdf"))

    own = at(np.array([threshold]))[0]
    false, true, _ = metrics.roc_curve(y, scores, sample_weight=weight)
    precision, recall, _ = metrics.precision_recall_curve(
        y, scores, sample_weight=weight, drop_intermediate=True
    )
    rate = float(np.average(y, weights=weight))
    roc = partial(_curve, (false, true), ([0, 1], [0, 1]), (own.false_positive_rate, own.recall))
    hits = partial(_curve, (recall, precision), ([0, 1], [rate, rate]), (own.recall, own.precision))
    sweep = at(np.union1d(flagging(np.geomspace(0.0005, 0.6, 200)), [threshold]))
    name = "Score" if cost is None else "Score times amount"
    return {
        "auc": metrics.auc(false, true),
        "average_precision": metrics.average_precision_score(y, scores, sample_weight=weight),
        "own": own,
        "ranked_by": name,
        "roc": chart(partial(roc, "False-positive rate", "Recall")),
        "precision_recall": chart(partial(hits, "Recall", "Precision")),
        "calibration": chart(partial(_calibration, y, scores, weight)),
        "trade_off": chart(partial(_trade_off, sweep, threshold, name)),
        "outcomes": at(np.union1d(flagging(np.array(_ALERT_SHARES)), [threshold])[::-1]),
    }


def _curve(line: Any, chance: Any, point: tuple[float, float], x: str, y: str, axes: Axes) -> None:
    axes.plot(*line, color=LEGITIMATE, label="The model")
    axes.plot(*chance, color=GUIDE, ls=":", label="Chance")
    axes.plot(*point, "o", color=FRAUD, label="The bundle's threshold")
    axes.set(xlabel=x, ylabel=y, xlim=(-0.01, 1.01), ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(percent_ticks())
    axes.yaxis.set_major_formatter(percent_ticks())
    axes.legend()


def _calibration(y: Floats, scores: Doubles, weight: Doubles, axes: Axes) -> None:
    bins = np.digitize(scores, _BINS)
    rows, expected, found = (np.bincount(bins, weight * part).astype(np.float64) for part in (1, scores, y))
    expected, found = expected[rows > 0] / rows[rows > 0], found[rows > 0] / rows[rows > 0]
    axes.plot([0, 1], [0, 1], color=GUIDE, ls=":", label="Perfect")
    axes.plot(expected, found, "o-", color=LEGITIMATE, ms=4, label="The model", clip_on=False)
    # Most scores are small, and a square root spreads them while still showing a rate of 0.
    scale = (lambda share: np.sqrt(np.abs(share)), np.square)
    axes.set_xscale("function", functions=scale)
    axes.set_yscale("function", functions=scale)
    axes.set(xlabel="Mean score", ylabel="Fraud rate", xlim=(0, 1), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([0, 0.01, 0.05, 0.2, 0.5, 1])
        axis.set_major_formatter(percent_ticks())
    axes.legend()


def _trade_off(sweep: list[OperatingPoint], threshold: float, name: str, axes: Axes) -> None:
    thresholds = [point.threshold for point in sweep]
    axes.plot(thresholds, [o.money for o in sweep], color=FRAUD, label="Fraud money caught")
    axes.plot(thresholds, [o.recall for o in sweep], color=FRAUD, ls="--", label="Frauds caught")
    axes.plot(thresholds, [o.alerts for o in sweep], color=LEGITIMATE, label="Transactions flagged")
    axes.axvline(threshold, color=GUIDE, ls=":", label="The bundle's threshold")
    axes.set(xscale="log", xlabel=f"Threshold ({name.lower()})", ylim=(0, 1.02))
    if max(thresholds) < 300 * min(thresholds):
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(number_ticks())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(percent_ticks())
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
