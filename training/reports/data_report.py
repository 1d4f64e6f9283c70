"""The data report: a survey's counts as tables and charts."""

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from features.clock import DAY, HOUR
from features.profile import Profile
from features.progress import Progress
from features.rows import Doubles, Integers
from training.methods.blocks import CORRELATED, Block, find_blocks, spans
from training.reports.charts import FRAUD, GUIDE, LEGITIMATE, chart, number_ticks, percent_ticks, write_page
from training.reports.survey import Group, Survey

HEAT_MAPS = 24
_COLOURS = {"Legitimate": LEGITIMATE, "Fraud": FRAUD, "No label": GUIDE}

Picture = tuple[str, str, str]
"""A chart's title, image and note."""


def write_explore_report(path: Path, survey: Survey, profile: Profile, progress: Progress) -> None:
    progress("Drawing", 0)
    is_fraud = survey.is_fraud
    members = zip(_COLOURS, (is_fraud == 0, is_fraud == 1, np.isnan(is_fraud)), strict=True)
    classes = {name: survey.amount[rows] for name, rows in members if rows.any()}
    categories = {name: survey.category(name) for name in survey.tokens}
    clients = [survey.clients("All clients")]
    if survey.partial.any():
        clients.append(survey.clients("Those with a whole key", ~survey.partial))
    emptiest = sorted(survey.missing, key=lambda name: -survey.missing[name])
    present = [name if name in survey.missing else "" for name in survey.numeric]
    blocks = find_blocks(profile.blocks, present, survey.numbers)
    drawn = [block.name for block in sorted(blocks, key=lambda block: -len(block.columns))[:HEAT_MAPS]]
    write_page(
        path,
        "explore.html",
        name=Path(survey.name).name,
        survey=survey,
        profile=profile,
        first=profile.clock.describe(survey.time[0]),
        last=profile.clock.describe(survey.time[-1]),
        total=Group.of("", is_fraud),
        classes=classes,
        medians={name: np.median(amounts) for name, amounts in classes.items()},
        amount_charts=_amount_charts(classes),
        time_charts=_time_charts(survey, profile),
        categories=categories,
        leading=[name for name in profile.show if name in categories] or list(categories)[:4],
        clients=clients,
        missing=[(share, spans(list(names))) for share, names in groupby(emptiest, survey.missing.get)],
        missing_chart=chart(partial(_missing, [survey.missing[name] for name in emptiest])),
        blocks=[_block(block, block.name in drawn) for block in blocks],
        correlated=CORRELATED,
        sampled=len(survey.numbers),
    )


def _amount_charts(classes: dict[str, Doubles]) -> list[Picture]:
    every = np.concatenate([*classes.values()])
    ends = np.array([np.quantile(amounts, [0.01, 0.99]) for amounts in classes.values()])
    bins = np.histogram_bin_edges([], 50, (min(ends.min(), 0), ends.max()))
    whiskers = "The box holds the middle half, and the whiskers run from the 1st to the 99th percentile."
    pictures = [
        (
            "Amount",
            chart(partial(_histogram, classes, bins, False)),
            "Up to the highest 99th percentile of a class.",
        ),
        ("Amount, as a box plot", chart(partial(_boxes, classes, False), height=2), whiskers),
    ]
    if positive := {name: amounts[amounts > 0] for name, amounts in classes.items() if amounts.max() > 0}:
        bins = 10 ** np.histogram_bin_edges(np.log10(every[every > 0]), 50)
        pictures.insert(
            1, ("Log amount", chart(partial(_histogram, positive, bins, True)), "Amounts above 0.")
        )
        pictures.append(
            ("Log amount, as a box plot", chart(partial(_boxes, positive, True), height=2), whiskers)
        )
    return pictures


def _histogram(classes: dict[str, Doubles], bins: Doubles, log: bool, axes: Axes) -> None:
    for name, amounts in classes.items():
        shares = np.histogram(amounts, bins)[0] / len(amounts)
        axes.stairs(shares, bins, fill=True, alpha=0.5, color=_COLOURS[name], label=name)
    axes.set_ylabel("Share of the class")
    axes.yaxis.set_major_formatter(percent_ticks())
    axes.legend()
    _amount_axis(axes, log)


def _boxes(classes: dict[str, Doubles], log: bool, axes: Axes) -> None:
    for at, (name, amounts) in enumerate(classes.items()):
        marks = np.percentile(amounts, [1, 25, 50, 75, 99])
        axes.bxp(
            [{"label": name, **dict(zip(("whislo", "q1", "med", "q3", "whishi"), marks, strict=True))}],
            [-at],
            widths=0.55,
            orientation="horizontal",
            showfliers=False,
            patch_artist=True,
            boxprops={"facecolor": _COLOURS[name], "alpha": 0.6},
            medianprops={"color": "black"},
        )
    _amount_axis(axes, log)


def _amount_axis(axes: Axes, log: bool) -> None:
    axes.set(xscale="log" if log else "linear", xlabel="Amount, on a log scale" if log else "Amount")
    axes.xaxis.set_major_formatter(number_ticks())
    axes.xaxis.set_minor_formatter(NullFormatter())


def _time_charts(survey: Survey, profile: Profile) -> list[Picture]:
    def draw(at: Integers, values: Doubles | Integers, unit: str, rate: bool, axes: Axes) -> None:
        axes.plot(at, values, color=FRAUD if rate else LEGITIMATE, marker="o" if len(at) < 40 else "", ms=3)
        axes.set(xlabel=unit.capitalize(), ylim=(0, None))
        axes.yaxis.set_major_formatter(percent_ticks() if rate else number_ticks())
        axes.xaxis.set_major_locator(MaxNLocator(4 if unit == "day" else 8, integer=True, min_n_ticks=1))
        if unit == "day":
            axes.xaxis.set_major_formatter(FuncFormatter(lambda day, _: profile.clock.day_text(int(day))))

    pictures = []
    for unit, keys in (("day", survey.time // DAY), ("hour of the day", survey.time % DAY // HOUR)):
        at, rows, labelled, frauds = survey.tally(keys)
        pictures.append(
            (f"Transactions by {unit}", chart(partial(draw, at, rows, unit, False), height=2.4), "")
        )
        if (known := labelled > 0).any():
            rates = partial(draw, at[known], frauds[known] / labelled[known], unit, True)
            pictures.append((f"Fraud rate by {unit}", chart(rates, height=2.4), ""))
    return pictures


def _missing(shares: list[float], axes: Axes) -> None:
    axes.stairs(shares, fill=True, color=LEGITIMATE, alpha=0.7)
    axes.set(xlabel="Columns", ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(percent_ticks())


def _block(block: Block, drawn: bool) -> dict[str, Any]:
    size = len(block.columns)

    def draw(axes: Axes) -> None:
        axes.imshow(block.correlations(), cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none")
        ticks = range(0, size, -(-size // 12))
        names = [block.columns[at][:16] for at in ticks]
        axes.set_xticks(ticks, names, rotation=90)
        axes.set_yticks(ticks, names)
        axes.grid(False)

    return {
        "name": block.name,
        "spans": spans(block.columns),
        "size": size,
        "missing": block.missing,
        "kept": size - len(block.subset()),
        "image": chart(draw, 3.2, 3.2) if drawn and size > 1 and len(block.values) > 1 else None,
    }
