"""Every choice that training makes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from features.catalog import FAMILIES
from features.errors import BadInput
from features.families.family import Family
from features.labels import USUAL_DELAY, LabelFeed, Report
from training.methods.names import Encoding, Imbalance, Reduction, Selection

OPTIONAL = [family.name for family in FAMILIES if family.optional]


@dataclass(frozen=True)
class Recipe:
    train_until: int | None = None
    test_from: int | None = None
    final: bool = False
    """Train on every row old enough to have its label, and test on none."""
    gap: bool = True
    """Leave one label delay between the training and the test rows."""
    label_delay: float | None = USUAL_DELAY
    reports: dict[str, list[Report]] | None = None
    """Real reports by id, in place of the label column and the delay."""
    reports_beside_column: bool = False
    without: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()
    """Columns that may seem to give the label away."""
    legitimate_weight: float = 1.0
    reduction: Reduction = "none"
    encoding: Encoding = "auto"
    selection: Selection = "gain"
    lasting: bool = False
    """First drop the features whose signal does not last through time."""
    most_features: int = 150
    imbalance: Imbalance = "none"
    params: Mapping[str, str | float] = field(default_factory=dict)
    """XGBoost's parameters, laid over the defaults."""
    trees: int = 500
    """At most so many: early stopping may settle on fewer."""
    false_positive_rate: float = 0.01
    alerts_per_day: float | None = None
    review_cost: float | None = None
    decline_precision: float | None = None
    """Suggest the score from which this share of payments are frauds."""

    def __post_init__(self) -> None:
        faults = {
            f"--without takes any of {', '.join(OPTIONAL)}": self.without - {*OPTIONAL},
            "--final leaves no test rows, so it cannot go with --test-from": (
                self.final and self.test_from is not None
            ),
            "--test-from must be later than --train-until": (
                self.train_until is not None
                and self.test_from is not None
                and self.test_from <= self.train_until
            ),
            "--legitimate-weight must be between 0.001 and 1,000,000": (
                not 1e-3 <= self.legitimate_weight <= 1e6
            ),
            "--false-positive-rate must be a share between 0 and 1, such as 0.01": (
                not 0 < self.false_positive_rate < 1
            ),
            "--decline-precision must be a share between 0 and 1, such as 0.9": (
                self.decline_precision is not None and not 0 < self.decline_precision < 1
            ),
            "--alerts-per-day must be a number above 0": not _positive(self.alerts_per_day),
            "--review-cost must be a number above 0": not _positive(self.review_cost),
            "--labels cannot go with --label-delay none": self.reports is not None
            and self.label_delay is None,
            "--trees must be at least 1": self.trees < 1,
            "--most-features must be at least 1": self.most_features < 1,
        }
        for fault, found in faults.items():
            if found:
                raise BadInput(f"{fault}.")

    @property
    def feed(self) -> LabelFeed:
        return LabelFeed(self.label_delay, self.reports, self.reports_beside_column)

    def with_feed(self, feed: LabelFeed) -> Recipe:
        return replace(self, reports=feed.reports, reports_beside_column=feed.beside_column)

    def leaves_out(self, family: type[Family]) -> str | None:
        """The reason, if the model may have no feature of this family."""
        if family.needs_labels and self.label_delay is None:
            return "there is no label feed"
        if family.needs_every_row and self.legitimate_weight != 1:
            return f"a down-sampled file falsifies {family.name}"
        return f"--without {family.name}" if family.name in self.without else None


def _positive(number: float | None) -> bool:
    return number is None or 0 < number < float("inf")


PAPER = Recipe(
    gap=False,
    reduction="both",
    encoding="paper",
    without=frozenset({"labels"}),
    params={"max_depth": 12, "eta": 0.02, "subsample": 0.8, "eval_metric": "auc"},
)
