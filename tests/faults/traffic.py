"""Made-up payments cut into stretches of time, with what the backtest says of each."""

import random
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from features.profile import BUILT_IN
from tests.stream.in_process import run
from tests.stream.running import backtest
from training.synth.files import synthesize

DAY = 86_400
LABEL_DAYS = 10
LAST_DAY = 179
"""Within the horizon, so that no history restarts and a plain count is the truth."""
_COLUMNS = "TransactionID isFraud TransactionDT TransactionAmt ProductCD card1 addr1 P_emaildomain C1 D1"
_IDENTITY = "TransactionID id_01 id_02 id_19 id_20 DeviceType DeviceInfo"


SIGNALS = """
[signals]
spent_today = { sum = "TransactionAmt", by = ["card1"], within = "1d" }
products_of_card = { distinct = "ProductCD", by = ["card1"], within = "30d" }
of_product = { count = "*", by = ["ProductCD"] }
on_device_type = { count = "*", by = ["DeviceType"] }
"""
SHARED = {"of_product": "ProductCD", "on_device_type": "DeviceType"}
"""The workers race on these, so the model does not read them. They must still count each payment once."""


def write_profile(path):
    path.write_text(f"ignored = {list(SHARED)}\n{BUILT_IN.read_text()}{SIGNALS}")
    return path


def write_files(rows, folder):
    """Synth's two files, with few columns so that they are cheap to send and score."""
    paths = synthesize(rows, folder)
    transactions, identities = (
        csv.read_csv(
            path, convert_options=csv.ConvertOptions(include_columns=names.split(), strings_can_be_null=True)
        )
        for path, names in zip(paths, (_COLUMNS, _IDENTITY), strict=True)
    )
    transactions = transactions.filter(pc.field("TransactionDT") < (LAST_DAY + 1) * DAY)
    identities = identities.filter(pc.is_in(identities["TransactionID"], transactions["TransactionID"]))
    for table, path in zip((transactions, identities), paths, strict=True):
        csv.write_csv(table, path)
    return folder


@dataclass(frozen=True)
class Event:
    topic: str
    id: str
    key: str | None
    value: bytes


@dataclass(frozen=True)
class Stretch:
    rows: list[dict]
    transactions: list[Event]
    identities: list[Event]
    labels: list[Event]

    def mixed(self, rng: random.Random):
        """Each identity and label comes before its transaction, beside it, or well after it."""
        place = {event.id: at for at, event in enumerate(self.transactions)}
        events = [(place[event.id], event) for event in self.transactions]
        for event in self.identities + self.labels:
            events.append((place[event.id] + rng.choice([-300, -0.5, 0.5, 50, 300]), event))
        return [event for _, event in sorted(events, key=lambda placed: placed[0])]


@dataclass(frozen=True)
class Traffic:
    folder: Path
    bundle: Path
    transactions: pa.Table
    identities: pa.Table
    expected: dict[str, tuple[float, bool]]

    @classmethod
    def of(cls, folder, bundle):
        options = csv.ConvertOptions(strings_can_be_null=True)
        tables = [
            csv.read_csv(folder / f"train_{name}.csv", convert_options=options)
            for name in ("transaction", "identity")
        ]
        with tempfile.TemporaryDirectory() as own:
            expected = backtest(partial(run, {}), Path(own, "scores.csv"), folder, "--bundle", bundle)
        return cls(folder, bundle, *tables, expected)

    @property
    def days(self):
        return self.transactions["TransactionDT"][-1].as_py() // DAY

    def stretch(self, first_day, days):
        """No label of a stretch falls due inside it, so its events may race and still equal the backtest."""
        assert days < LABEL_DAYS
        time = pc.field("TransactionDT")
        table = self.transactions.filter((time >= first_day * DAY) & (time < (first_day + days) * DAY))
        identities = self.identities.filter(
            pc.is_in(self.identities["TransactionID"], table["TransactionID"])
        )
        rows = table.drop_columns("isFraud").to_pylist()
        labels = [
            {
                "TransactionID": row["TransactionID"],
                "isFraud": 1,
                "source": "chargeback",
                "reported_at": row["TransactionDT"] + LABEL_DAYS * DAY,
            }
            for row in table.filter(pc.field("isFraud") == 1).to_pylist()
        ]
        return Stretch(
            rows,
            _events("transactions", rows, "card1"),
            _events("identities", identities.to_pylist(), "TransactionID"),
            _events("labels", labels, "TransactionID"),
        )


def _events(topic, rows, key):
    return [Event(topic, str(row["TransactionID"]), str(row[key]), msgspec.json.encode(row)) for row in rows]
