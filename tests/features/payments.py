"""A tiny profile, and rows for it written as dicts."""

import json

import numpy as np

from features.catalog import Catalog
from features.labels import LabelFeed
from features.profile import Profile
from ingest.messages.decoder import Decoder
from scoring.backtest import Backtest

PROFILE = Profile(
    id="id",
    time="time",
    amount="amount",
    label="fraud",
    partition_key="card",
    client=("card", "zip", "day-age"),
    links=(("device",), ("zip",)),
    tracked=("count",),
    identity=("device",),
    horizon="30d",
)
SCHEMA = PROFILE.schema()
CATALOG = Catalog(PROFILE, SCHEMA)


def rows_of(payments):
    messages = [
        json.dumps({"id": at, "amount": 10, "card": "a"} | fields).encode()
        for at, fields in enumerate(payments)
    ]
    decoded = Decoder(PROFILE, SCHEMA).transactions(messages)
    assert not decoded.rejects
    return decoded.rows


def features_of(payments, feed=None, cuts=()):
    """Every numeric source by name, from a backtest that takes the rows in batches cut at `cuts`."""
    rows, backtest = rows_of(payments), Backtest(CATALOG, feed or LabelFeed(None))
    is_fraud = np.array([fields.get("fraud", 0) for fields in payments], np.float32)
    batches = [at for at in np.split(np.arange(len(rows)), sorted(cuts)) if len(at)]
    numbers = np.vstack(
        [CATALOG.read(backtest.observe(rows.take(at), is_fraud[at])).numbers for at in batches]
    )
    return dict(zip(CATALOG.numbers, numbers.T, strict=True))
