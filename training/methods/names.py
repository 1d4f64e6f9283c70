"""The methods that training can choose among, by name. Light enough for `--help` to import."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from features.encoders import EncoderTable, Feature

Reduction = Literal["none", "pca", "subset", "both"]
Encoding = Literal["auto", "label", "one-hot", "frequency", "target", "paper"]
Selection = Literal["none", "gain", "entropy", "forward", "recursive"]
Imbalance = Literal["none", "weights", "oversample", "undersample", "smote", "tomek", "smote-tomek"]


@dataclass(frozen=True)
class Fitted:
    """The features that a method made, and the sources that it set aside, each with the reason."""

    features: list[Feature] = field(default_factory=list)
    tables: dict[str, EncoderTable] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
