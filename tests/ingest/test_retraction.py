"""A label may take back its source's earlier reports, on the topic and in a file."""

from pathlib import Path

import pytest

from features.errors import BadInput
from features.labels import LabelFeed, Report
from features.profile import Profile
from ingest.files.labels import read_labels
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected

PROFILE = Profile(id="id", time="at", amount="sum", label="fraud", partition_key="card", client=("card",))
DECODER = Decoder(PROFILE, PROFILE.schema())


@pytest.mark.parametrize("fields", ['"retracted":true', '"retracted":"T"', '"retracted":1,"fraud":1'])
def test_a_retraction_needs_no_label_and_says_no_fraud(fields: str) -> None:
    message = f'{{"id":7,"source":"verdict",{fields}}}'.encode()
    assert DECODER.label(message) == ("7", Report(False, None, "verdict", retracted=True))


@pytest.mark.parametrize(("value", "cause"), [("false", "fraud is missing"), ("2", "expected 1 or 0")])
def test_only_a_true_retraction_stands_for_a_label(value: str, cause: str) -> None:
    with pytest.raises(Rejected, match=cause):
        DECODER.label(f'{{"id":7,"retracted":{value}}}'.encode())


def test_a_file_of_labels_holds_retractions(tmp_path: Path) -> None:
    path = tmp_path / "labels.csv"
    path.write_text("id,fraud,reported_at,retracted\n7,1,50,\n7,,60,true\n8,1,70,false\n")
    assert read_labels(path, PROFILE) == {
        "7": [Report(True, 50), Report(False, 60, retracted=True)],
        "8": [Report(True, 70)],
    }
    path.write_text("id,retracted\n7,true\n8,false\n")
    with pytest.raises(BadInput, match="no column fraud"):
        read_labels(path, PROFILE)


def test_only_reports_in_force_reach_beyond_a_file(tmp_path: Path) -> None:
    path = tmp_path / "sales.csv"
    path.write_text("id,at,sum,card\n1,10,5,a\n")
    verdict, undone = Report(True, None, "verdict"), Report(False, None, "verdict", retracted=True)
    chargeback = Report(True, 50, "chargeback")
    feed = LabelFeed(None, {"7": [chargeback, verdict, undone], "8": [verdict, undone]})
    assert TransactionFile(path, PROFILE).labels_beyond(feed) == [("7", chargeback)]
