"""What `train` prints."""

from collections.abc import Iterator, Sequence

from tabulate import tabulate

from features.clock import describe_span
from scoring.bundle import Manifest
from training.evaluation.held_out import ALL, BLOCKLIST, NEW, NO_FEED, UNLISTED, Evaluation, Period
from training.evaluation.metrics import TOP_CLIENTS, Metric, Metrics, Tested
from training.evaluation.signals import EARNED, SignalWorth

_TITLES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "recall_at_1_percent": "Recall at 1% false positives",
    "top_client_precision": f"Daily top-{TOP_CLIENTS} client precision",
    "calibration_error": "Calibration error",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "accuracy": "Accuracy",
    "false_positive_rate": "False-positive rate",
    "money_caught": "Share of fraud money caught",
}
_GROUPS = {ALL: "All rows", NO_FEED: "With no label feed", NEW: "New clients", UNLISTED: "No known fraud"}


def summary(manifest: Manifest, evaluation: Evaluation) -> str:
    return "\n".join(_lines(manifest, evaluation))


def decline_summary(manifest: Manifest, wanted: float, test: Tested) -> str:
    if (score := manifest.policy.suggested_decline) is None:
        return f"The validation days show no score from which the precision is safely {wanted:g} or more."
    text = f"On the validation days, scores from {score:g} had a precision of at least {wanted:g}."
    if (declined := test.scores >= score).any() and test.has_both_classes:
        caught = float(test.is_fraud[declined].sum())
        precision, recall = caught / test.weight[declined].sum(), caught / test.is_fraud.sum()
        text += f" On the test days they had {precision:.3f}, and a recall of {recall:.3f}."
    rule = f'[[rule]]\nname = "near certain"\nwhen = "score >= {score:g}"\naction = "decline"'
    return f"{text}\nTo decline them, add this to your rules:\n\n{rule}"


def signals_summary(signals: Sequence[SignalWorth]) -> str:
    rows = [
        (own.name, f"{own.gain:.1%}", f"{own.bytes:,.0f}", "yes" if own.earned else "no") for own in signals
    ]
    heads = "Signal", "Share of gain", "Redis bytes", "Earns its keep"
    table = tabulate(rows, heads, "plain", colalign=("left", "right", "right", "left"), disable_numparse=True)
    total, idle = sum(own.bytes for own in signals), sum(not own.earned for own in signals)
    advice = f" {idle} give the model under {EARNED:.1%} of its gain, and can go." if idle else ""
    return f"{table}\nTogether they add about {total:,.0f} bytes to Redis for each transaction.{advice}"


def test_days(evaluation: Evaluation) -> str:
    """Which rows the figures are of, and how far they lie from the training rows."""
    if evaluation.test is None:
        return "Not tested"
    gap = f"after a gap of {describe_span(evaluation.gap)}" if evaluation.gap else "with no gap"
    return f"Tested on {_period(evaluation.test)}, {gap}"


def _lines(manifest: Manifest, evaluation: Evaluation) -> Iterator[str]:
    policy, delay, metrics = manifest.policy, manifest.label_delay, evaluation.metrics
    labels = "no label feed" if delay is None else f"labels after {describe_span(delay)}"
    yield f"Trained on {_period(evaluation.train)}, with {len(manifest.features)} features and {labels}."
    if policy.review_cost is None:
        yield f"A score of {policy.threshold:.4g} or more is flagged."
    else:
        yield f"A transaction is flagged when its score times its amount is {policy.review_cost:g} or more."
    if evaluation.test is None:
        return
    yield f"{test_days(evaluation)}."
    if ALL not in metrics:
        yield "The test rows hold only one class, so there are no figures."
        return
    groups = figures_by_group(evaluation)
    # Two groups abreast fit a terminal of 80 columns.
    for start in range(0, len(groups), 2):
        yield ""
        yield from _table(dict(list(groups.items())[start : start + 2]))
    yield "\nIn brackets: 95% intervals. From precision down: at the bundle's threshold."
    if blocklist := metrics.get(BLOCKLIST):
        yield (
            f"A plain blocklist of clients with a known fraud: precision {blocklist.precision.value:.3f}, "
            f"recall {blocklist.recall.value:.3f}, "
            f"false-positive rate {blocklist.false_positive_rate.value:.3f}."
        )
    if evaluation.delays:
        yield f"\n{'Served with labels after':<32}AUC    Average precision  False-positive rate"
        for found in evaluation.delays:
            days = f"{found.days} day{'s' * (found.days > 1)}"
            ranking = f"{found.auc:<7.3f}{found.average_precision:<19.3f}"
            yield f"{days:<32}{ranking}{found.false_positive_rate:.3f}"


def figures_by_group(evaluation: Evaluation) -> dict[str, dict[str, str]]:
    """Each figure as it is shown, with its interval."""

    def figures(own: Metrics) -> dict[str, str]:
        size = {"Rows (frauds)": f"{own.rows:,} ({own.frauds:,})"}
        return size | {title: _with_interval(getattr(own, name)) for name, title in _TITLES.items()}

    return {
        title: figures(evaluation.metrics[name])
        for name, title in _GROUPS.items()
        if name in evaluation.metrics
    }


def _table(groups: dict[str, dict[str, str]]) -> Iterator[str]:
    titles = next(iter(groups.values()))
    rows = {"": list(groups)} | {title: [own[title] for own in groups.values()] for title in titles}
    for title, cells in rows.items():
        yield f"{title:<32}{''.join(f'{cell:<24}' for cell in cells)}".rstrip()


def _with_interval(metric: Metric) -> str:
    return f"{metric.value:.3f} ({metric.low:.3f}-{metric.high:.3f})"


def _period(period: Period) -> str:
    days = f"day {period.first}" if period.first == period.last else f"days {period.first} to {period.last}"
    return f"{days} ({period.rows:,} rows, {period.frauds:,} frauds)"
