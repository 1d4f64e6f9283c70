"""A small file in a schema of its own, whose fraud has known causes."""

import numpy as np
import pandas as pd

from features.clock import DAY
from features.labels import LabelFeed
from features.profile import Profile
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest
from scoring.scorer import Scorer
from training.recipe import Recipe
from training.train import train

PROFILE = Profile(
    id="id",
    time="time",
    amount="amount",
    label="fraud",
    partition_key="card",
    client=("card",),
    links=(("shop",),),
    categorical=("shop", "note"),
)


def payments(rows=4000, days=60, seed=0):
    """Every twelfth card is stolen at some time, and `risk` is higher for frauds. `noise` tells nothing."""
    random = np.random.default_rng(seed)
    cards = rows // 10
    time, card = np.sort(random.integers(DAY, (days + 1) * DAY, rows)), random.integers(cards, size=rows)
    stolen = np.where(np.arange(cards) % 12 == 0, random.uniform(-days / 2, days, cards) * DAY, np.inf)
    fraud = (time > stolen[card]).astype(int)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "time": time,
            "amount": random.lognormal(3, 1, rows).round(2),
            "card": card,
            "shop": random.choice(["north", "south", "east"], rows),
            "risk": (random.normal(size=rows) + 1.5 * fraud).round(3),
            "noise": random.normal(size=rows).round(3),
            "fraud": fraud,
        }
    )


def opened(frame, folder, profile=PROFILE):
    frame.to_csv(folder / "payments.csv", index=False)
    return TransactionFile(folder / "payments.csv", profile)


def trained_on(frame, folder, profile=PROFILE, **choices):
    return train(opened(frame, folder, profile), Recipe(**{"trees": 60, **choices}), lambda *_: None)


def backtest(bundle, file, delay):
    """Every row's score, by the path that `score` takes."""
    scorer = Scorer(bundle)
    past = Backtest(scorer.catalog, LabelFeed(delay))
    chunks = file.chunks(scorer.schema, size=700)
    return np.concatenate([scorer.score(past.observe(c.rows, c.is_fraud)).decisions.scores for c in chunks])
