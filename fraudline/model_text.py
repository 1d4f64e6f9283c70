"""Stored models, drift and a challenger, as people read them."""

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from features.clock import describe_span
from features.errors import BadInput
from fraudline.terminal import table
from scoring.drift import FEWEST
from stream.state.drift import Window
from stream.state.models import Models
from stream.state.namespace import Namespace
from stream.tools.challenger import Comparison

if TYPE_CHECKING:
    from training.reports.live import Figures, LiveReport


def models_text(namespace: Namespace, models: Models) -> str:
    roles = dict(zip(reversed(models.promotions()), ("promoted", "previous"), strict=False))
    workers = Counter(worker.model for worker in namespace.workers())
    rows = [("id", "pushed (UTC)", "features", "workers", "state")]
    for id_, second in models.pushed().items():
        features, state = "", roles.get(id_, "")
        try:
            manifest = models.bundle(id_).manifest
            features = str(len(manifest.features) or "no model")
            namespace.check_fits(manifest.profile)
        except BadInput as error:
            state = f"{state} (unfit: {error})".strip()
        rows.append((id_, f"{datetime.fromtimestamp(second, UTC):%F %R}", features, str(workers[id_]), state))
    return table(rows, "<<>><")


def drift_text(window: Window) -> str:
    if not window.readings:
        return f"Model {window.model} has not scored enough to judge: it takes {FEWEST:,} transactions."
    head = (
        f"Model {window.model}, its latest {window.transactions:,} transactions, "
        f"until {describe_span(window.seconds_old or 0)} ago."
    )
    if drifted := [reading for reading in window.readings if reading.drifted]:
        count = len({reading.column for reading in drifted})
        rows = [(reading.column, reading.check, reading.text) for reading in drifted]
        return f"{head}\nDrift in {count} column{'s' * (count > 1)}:\n{table(rows, '<<<')}"
    checks = Counter(reading.check for reading in window.readings)
    return (
        f"{head}\nNo drift in {checks['distribution']} distributions, {checks['missing']} missing rates "
        f"and {checks['unseen']} rates of unseen categories."
    )


def comparison_text(found: Comparison) -> str:
    sides = found.champion, found.challenger
    if not found.transactions:
        return (
            f"No transaction was scored by the models of both {sides[0].namespace} and {sides[1].namespace}. "
            "Does the challenger read the same topics (FRAUDLINE_TRANSACTIONS_TOPIC)?"
        )
    lines = {"alerts": "alerts", "  raised by it alone": "alerts_alone"}
    if found.frauds:
        lines |= {
            "frauds caught": "caught",
            "  by it alone": "caught_alone",
            f"frauds in its top {sides[0].alerts:,} scores": "caught_at_equal_alerts",
        }
    lines |= {"alerts labelled legitimate": "cleared", "scored by it alone, left out": "unmatched"}
    rows = [
        ("", "champion", "challenger"),
        ("namespace", *(side.namespace for side in sides)),
        ("model", *(", ".join(side.models) for side in sides)),
        *((name, *(f"{getattr(side, count):,}" for side in sides)) for name, count in lines.items()),
    ]
    labelled = f"{found.frauds:,} are" if found.frauds else "none is"
    listed = f"\n{found.listed:,} more were decided by a list or a rule, and are left out."
    return (
        f"Both scored {found.transactions:,} transactions, of which {labelled} labelled fraud so far."
        f"{listed if found.listed else ''}\n\n{table(rows, '<>>')}"
    )


def live_text(report: LiveReport) -> str:
    head = f"Payments until {report.ripe_until}. {report.too_young:,} later ones have no labels yet."
    if not report.overall.payments:
        return f"{head}\nNo decided payment is old enough yet."
    heads = (
        "payments",
        "flagged",
        "precision",
        "recall",
        "false positives",
        "unlabelled",
        "money caught",
        "missed",
        "honest stopped",
    )
    rows = [("", *heads), ("All", *_figures(report.overall))]
    for title, groups in (
        ("Week from", report.weeks),
        ("Model", report.models),
        ("Matches of rule", report.rules),
    ):
        rows += [(title, *[""] * len(heads))] if groups else []
        rows += ((f"  {name}", *_figures(own)) for name, own in groups.items())
    foot = "Unlabelled payments were declined and never reported, so they count as neither fraud nor honest."
    return f"{head}\n\n{table(rows, '<' + '>' * len(heads))}\n\n{foot}"


def _figures(own: Figures) -> tuple[str, ...]:
    precision, recall, rate = (
        "-" if share is None else f"{share:.{digits}%}"
        for share, digits in ((own.precision, 1), (own.recall, 1), (own.false_positive_rate, 2))
    )
    money = (f"{amount:,.2f}" for amount in (own.money_caught, own.money_missed, own.honest_money_stopped))
    false = f"{own.false_positives:,} ({rate})"
    return (
        f"{own.payments:,}",
        f"{own.flagged:,}",
        precision,
        recall,
        false,
        f"{own.declined_unlabelled:,}",
        *money,
    )
