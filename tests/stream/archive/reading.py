"""Small events, and the archive as another program sees it."""

import pandas as pd
from confluent_kafka import OFFSET_END, TopicPartition
from deltalake import DeltaTable

from features.clock import DAY
from stream.clients import kafka
from stream.settings import TOPICS


def payment(id_, day=1, **more):
    return {"TransactionID": id_, "TransactionDT": day * DAY, "TransactionAmt": 10, "card1": 7} | more


def label(id_, fraud=1, **more):
    return {"TransactionID": id_, "isFraud": fraud} | more


def score(id_, action="approve", revision=0, model="m", **more):
    decided = {"id": id_, "score": 0.1, "flagged": action != "approve", "revision": revision}
    return decided | {"model": model, "action": action, "rules": []} | more


def table(archive, name):
    address = f"{archive}/{name}"
    if not DeltaTable.is_deltatable(address):
        return pd.DataFrame()
    frame = DeltaTable(address).to_pandas(engine="datafusion")
    return frame.sort_values(["archive_batch", "archive_offset"]) if len(frame) else frame


def ids(archive, name="transactions", column="TransactionID"):
    return sorted(map(int, table(archive, name).get(column, ())))


def expire_topics(settings):
    which = [settings.topic(topic) for topic in TOPICS if topic != "control"]
    partitions = kafka.partitions(kafka.consumer(settings), which)
    admin = kafka.admin(settings)
    for deleted in admin.delete_records([TopicPartition(*own, OFFSET_END) for own in partitions]).values():
        deleted.result()
