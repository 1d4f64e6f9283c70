"""Full-width traffic: the real `wide` rows, resampled to 3.5% fraud and cycled with new ids and times."""

import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson
import pandas as pd

from features.clock import DAY
from stream.clients import kafka
from stream.clients.topics import ensure_topics
from stream.settings import Settings

KAGGLES_DAY = 3200
"""About so many transactions. The sample has a twentieth of that."""
FRAUD_SHARE = 0.035
CYCLE = 150 * DAY
SHAPES = ("usual", "one card", "new clients", "sorted keys", "shuffled keys")


@dataclass(frozen=True)
class Event:
    id: str
    key: bytes
    transaction: bytes
    identity: bytes | None
    label: bytes | None


def wide():
    if not os.environ.get("FRAUDLINE_DATA"):
        raise SystemExit("Set FRAUDLINE_DATA to a folder of real rows: see docs/results.md.")
    return Path(os.environ["FRAUDLINE_DATA"]) / "wide"


def real_rows():
    """(is fraud, transaction, identity), as a plain producer would write them: Kaggle's order, no nulls."""

    def read(name):
        records = pd.read_csv(wide() / f"train_{name}.csv.gz").to_dict("records")
        return ({key: value for key, value in record.items() if value == value} for record in records)

    identities = {fields["TransactionID"]: orjson.dumps(fields) for fields in read("identity")}
    return [
        (fields.pop("isFraud") == 1, orjson.dumps(fields), identities.get(fields["TransactionID"]))
        for fields in read("transaction")
    ]


def events(rows, count, shape="usual", first_id=10_000_000) -> Iterator[Event]:
    chance = random.Random(0)
    frauds = sum(fraud for fraud, _, _ in rows)
    kept = (len(rows) - frauds) * FRAUD_SHARE / (1 - FRAUD_SHARE) / frauds
    made = 0
    for cycle in range(count):
        for fraud, transaction, identity in rows:
            if fraud and chance.random() > kept:
                continue
            if made == count:
                return
            id_, made = first_id + made, made + 1
            fields = orjson.loads(transaction)
            fields["TransactionID"] = id_
            fields["TransactionDT"] += cycle * CYCLE
            if shape == "dense":
                fields["TransactionDT"] = DAY + made * DAY // KAGGLES_DAY
            if shape == "one card" and chance.random() < 0.5:
                fields["card1"] = 7919
            if shape == "new clients":
                fields["card1"] = 20_000 + made
            if shape == "shuffled keys":
                fields = dict(chance.sample(list(fields.items()), len(fields)))
            label = {"TransactionID": id_, "isFraud": 1, "reported_at": fields["TransactionDT"] + 7 * DAY}
            yield Event(
                str(id_),
                str(int(fields["card1"])).encode(),
                orjson.dumps(fields, option=orjson.OPT_SORT_KEYS if shape == "sorted keys" else 0),
                identity and orjson.dumps(orjson.loads(identity) | {"TransactionID": id_}),
                orjson.dumps(label) if fraud else None,
            )


def send(producer, settings: Settings, event: Event):
    if event.identity:
        producer.produce(settings.topic("identities"), event.identity, event.id)
    if event.label:
        producer.produce(settings.topic("labels"), event.label, event.id)
    producer.produce(settings.topic("transactions"), event.transaction, event.key)


def fill(settings: Settings, traffic):
    """Leaves a backlog on the namespace's input topics."""
    ensure_topics(settings)
    producer = kafka.producer(settings)
    for number, event in enumerate(traffic):
        send(producer, settings, event)
        if number % 20_000 == 0:
            producer.flush()
    producer.flush()
