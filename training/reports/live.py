"""How the live decisions turned out, from the archive: by week, by model and by rule."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes

from features.rows import Doubles, Mask
from ingest.archive.decisions import last_decisions
from ingest.archive.layout import DAY_OF, KEY, TIME
from ingest.archive.past import Past
from ingest.archive.table import among
from training.reports.charts import FRAUD, GUIDE, LEGITIMATE, chart, number_ticks, percent_ticks, write_page

_MONDAY = 4
"""The first one of 1970."""


@dataclass
class Figures:
    """A rule has the payments under the sets in which it has matched, and `flagged` is its matches."""

    payments: int = 0
    flagged: int = 0
    frauds: int = 0
    caught: int = 0
    honest: int = 0
    false_positives: int = 0
    declined_unlabelled: int = 0
    """Declined and never reported. Nobody can know what they were, so they are neither fraud nor honest."""
    money_caught: float = 0.0
    money_missed: float = 0.0
    honest_money_stopped: float = 0.0
    precision: float | None = None
    recall: float | None = None
    false_positive_rate: float | None = None

    def add(self, among_rows: Mask, flagged: Mask, labels: Doubles, amount: Doubles) -> None:
        fraud, honest, flagged = among_rows & (labels == 1), among_rows & (labels == 0), among_rows & flagged
        self.payments += int(among_rows.sum())
        self.flagged += int(flagged.sum())
        self.frauds += int(fraud.sum())
        self.caught += int((fraud & flagged).sum())
        self.honest += int(honest.sum())
        self.false_positives += int((honest & flagged).sum())
        self.declined_unlabelled += int((flagged & np.isnan(labels)).sum())
        self.money_caught += float(amount[fraud & flagged].sum())
        self.money_missed += float(amount[fraud & ~flagged].sum())
        self.honest_money_stopped += float(amount[honest & flagged].sum())
        self.precision = _share(self.caught, self.caught + self.false_positives)
        self.recall = _share(self.caught, self.frauds)
        self.false_positive_rate = _share(self.false_positives, self.honest)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


@dataclass
class LiveReport:
    ripe_until: str
    too_young: int = 0
    overall: Figures = field(default_factory=Figures)
    weeks: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    """By their first day, which is a Monday where times are dates."""
    models: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    rules: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))


def live_report(past: Past) -> LiveReport:
    """Counts each decided payment at its highest revision. Backfilled ones were never decided."""
    profile, decisions = past.profile, past.archive["decisions"]
    report = LiveReport(profile.clock.describe(past.ripe_until))
    rules_of_set = _rules_by_set(past)
    first_day = _MONDAY if profile.clock.dated else 0
    for paid in past.in_order([profile.amount, profile.label, DAY_OF]):
        decided = last_decisions(decisions, among(DAY_OF, pc.unique(paid[DAY_OF]).to_pylist()))
        _, at, own = np.intersect1d(paid[KEY].to_numpy(), decided[KEY].to_numpy(), return_indices=True)
        ripe = paid[TIME].to_numpy()[at] <= past.ripe_until
        report.too_young += int((~ripe).sum())
        paid, decided = paid.take(at[ripe]), decided.take(own[ripe])
        outcomes = paid[profile.label].to_numpy(), paid[profile.amount].to_numpy()
        flagged = decided["flagged"].to_numpy()
        report.overall.add(np.ones(len(paid), np.bool_), flagged, *outcomes)
        weeks = (paid[DAY_OF].to_numpy() - first_day) // 7 * 7 + first_day
        for week in np.unique(weeks).tolist():
            report.weeks[profile.clock.day_text(week)].add(weeks == week, flagged, *outcomes)
        models = pc.if_else(decided["score"].is_valid(), decided["model"], "no model")
        for model in pc.unique(models).to_pylist():
            report.models[model].add(pc.equal(models, model).to_numpy(), flagged, *outcomes)
        names, rows = pc.list_flatten(decided["rules"]), pc.list_parent_indices(decided["rules"]).to_numpy()
        for name, sets in rules_of_set.items():
            matched = np.zeros(len(paid), np.bool_)
            matched[rows[pc.equal(names, name).to_numpy()]] = True
            report.rules[name].add(
                pc.is_in(decided["rule_set"], pa.array(sets)).to_numpy(), matched, *outcomes
            )
    return report


def _rules_by_set(past: Past) -> dict[str, list[str]]:
    """Each rule that has ever matched in these days, with the rule sets under which it did."""
    sets = defaultdict[str, set[str]](set)
    for found in past.archive["decisions"].scan(
        ["rule_set", "rules"], f"{among(DAY_OF, past.days)} AND rule_set IS NOT NULL"
    ):
        pairs = pa.table(
            [pc.list_flatten(found["rules"]), found["rule_set"].take(pc.list_parent_indices(found["rules"]))],
            ["rule", "set"],
        )
        for pair in pairs.group_by(["rule", "set"]).aggregate([]).to_pylist():
            sets[pair["rule"]].add(pair["set"])
    return {name: sorted(sets[name]) for name in sorted(sets)}


def write_live_report(path: Path, report: LiveReport, name: str) -> None:
    charts = {}
    if weeks := report.weeks:
        charts = {
            "shares": chart(partial(_by_week, weeks, {"precision": LEGITIMATE, "recall": FRAUD})),
            "false": chart(partial(_by_week, weeks, {"false_positive_rate": LEGITIMATE})),
            "money": chart(partial(_money, weeks)),
        }
    write_page(path, "live.html", report=report, name=name, charts=charts)


def _by_week(weeks: dict[str, Figures], colours: dict[str, str], axes: Axes) -> None:
    for name, colour in colours.items():
        shares = np.array([getattr(week, name) for week in weeks.values()], np.float64)
        axes.plot(
            list(weeks),
            shares,
            "o-",
            color=colour,
            ms=4,
            label=name.replace("_", " ").capitalize(),
            clip_on=False,
        )
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(percent_ticks())
    _label_weeks(axes, weeks)


def _money(weeks: dict[str, Figures], axes: Axes) -> None:
    caught = [week.money_caught for week in weeks.values()]
    axes.bar(list(weeks), caught, color=GUIDE, label="Caught")
    axes.bar(
        list(weeks),
        [week.money_missed for week in weeks.values()],
        bottom=caught,
        color=FRAUD,
        label="Missed",
    )
    axes.yaxis.set_major_formatter(number_ticks())
    _label_weeks(axes, weeks)


def _label_weeks(axes: Axes, weeks: dict[str, Figures]) -> None:
    axes.set_xticks(range(0, len(weeks), -(-len(weeks) // 4)))
    axes.set_xlabel("Week from")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
