"""What was sent and what came out, counted apart from the product, and the checks between the two."""

import json
from collections import Counter

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, TopicPartition

from features.keys import Keys
from stream.clients import kafka
from tests.faults.traffic import DAY
from tests.stream.running import history_counts
from tests.waiting import wait_for


class Ledger:
    def __init__(self, namespace, profile, expected):
        self._namespace, self._expected = namespace, expected
        self._keys = Keys(profile)
        self._topics = {namespace.settings.topic(name): name for name in ("scores", "alerts", "dead-letters")}
        self.reader = kafka.consumer(namespace.settings)
        self._read = dict.fromkeys(kafka.partitions(self.reader, self._topics), 0)
        self.reader.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in self._read])
        self.sent, self.counts = set(), Counter()
        self.outputs = {"scores": {}, "alerts": {}}
        """By id and revision, the bytes that came first."""
        self.flagged, self.dead_letters = set(), []
        self.repeats, self.differing = 0, []

    def note(self, rows, published=True):
        """Counts transactions that were sent or backfilled. Returns the histories that they belong to."""
        self.sent.update(str(row["TransactionID"]) for row in rows if published)
        counts = Counter()
        for row in rows:
            opened = None if row["D1"] is None else row["TransactionDT"] // DAY - row["D1"]
            counts.update([(row["card1"],), (row["card1"], row["addr1"], opened)])
        self.counts.update(counts)
        return list(counts)

    def read(self):
        """Takes in the output topics up to their present ends."""
        ends = kafka.offsets_at(self.reader, self._read, OFFSET_END)

        def read_all():
            while messages := self.reader.consume(10_000, 0):
                for message in messages:
                    if not message.error():
                        self._take(message)
            return all(self._read[partition] >= end for partition, end in ends.items())

        wait_for(read_all, "the end of the output topics", 120)

    def _take(self, message):
        self._read[message.topic(), message.partition()] = message.offset() + 1
        if (topic := self._topics[message.topic()]) == "dead-letters":
            return self.dead_letters.append(message)
        output = json.loads(value := message.value())
        id_, revision = str(output["id"]), output["revision"]
        revisions = self.outputs[topic].setdefault(id_, {})
        self.repeats += revision in revisions
        if revisions.setdefault(revision, value) != value:
            self.differing.append((revisions[revision], value))
        if topic == "scores" and output["flagged"]:
            self.flagged.add(id_)

    def latest(self, id_, topic="scores"):
        return json.loads(max(self.outputs[topic][id_].items())[1])

    def assert_none_missing(self):
        assert self.dead_letters == []
        assert self.sent ^ self.outputs["scores"].keys() == set()
        assert self.flagged - self.outputs["alerts"].keys() == set()

    def assert_equals_backtest(self, ids):
        """Each id's highest revision is the backtest's, with its alert, and repeats are identical."""
        assert self.differing == []
        wrong = {}
        for id_ in ids:
            latest, (score, flagged) = self.latest(id_), self._expected[id_]
            if abs(latest["score"] - score) > 1e-6 or latest["flagged"] != flagged:
                wrong[id_] = latest, score, flagged
            if id_ in self.flagged:
                assert self.latest(id_, "alerts").items() >= latest.items()
        assert not wrong, f"{len(wrong)} differ from the backtest, such as {next(iter(wrong.items()))}"

    def assert_counted_once(self, histories=None):
        """Redis's count for these histories is ours. By default it is so for all, and there is no other."""
        redis, key = self._namespace.redis, self._namespace.keys.named
        if histories is None:
            histories = list(self.counts)
            assert len(set(redis.scan_iter(key("k:*"), 10_000))) == len(histories)
        counts = history_counts(self._namespace, [key(f"k:{self._hash(parts)}") for parts in histories])
        pairs = zip(histories, counts, strict=True)
        assert [(parts, n, self.counts[parts]) for parts, n in pairs if n != self.counts[parts]] == []

    def _hash(self, parts):
        named = zip(("card1", "addr1", "day-D1"), parts, strict=False)
        fields = {name: str(part) for name, part in named if part is not None}
        name = "card1" if len(parts) == 1 else "client"
        return self._keys.of_fields(name, fields).to_bytes(8, "little").hex()
