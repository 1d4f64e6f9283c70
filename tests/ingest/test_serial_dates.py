"""A spreadsheet's serial dates count days, and are never taken for seconds in silence."""

from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from features.errors import BadInput
from ingest.files.transactions import TransactionFile
from ingest.messages.decoder import Decoder
from tests.ingest.shop import save, text
from tests.ingest.test_drafting import drafted, handbook_rows


def saved(folder, decimals):
    def serial(value):
        dated = isinstance(value, datetime)
        return round((value - datetime(1899, 12, 30)) / timedelta(days=1), decimals) if dated else value

    rows = [{k: v for k, v in row.items() if not k.startswith("TX_TIME")} for row in handbook_rows()]
    return save(folder / "t.csv", text(rows, serial))


def test_a_draft_reads_serial_dates_as_days_in_files_and_messages(tmp_path):
    profile = drafted(path := saved(tmp_path, 8))
    seconds = [(row["TX_DATETIME"] - datetime(1970, 1, 1)).total_seconds() for row in handbook_rows()]
    file = TransactionFile(path, profile)
    assert file.times.tolist() == seconds
    (sent,) = file.messages()
    assert (
        Decoder(profile, profile.schema()).transactions(sent.transactions.tolist()).rows.time.tolist()
        == seconds
    )


@pytest.mark.parametrize("time_format", ["seconds", "epoch", "epoch_ms"])
def test_another_format_is_refused_unless_a_time_range_vouches_for_it(time_format, tmp_path):
    profile = replace(drafted(path := saved(tmp_path, 8)), time_format=time_format)
    with pytest.raises(BadInput, match="serial dates, which count days"):
        TransactionFile(path, profile)
    assert not TransactionFile(path, replace(profile, time_range=(0, 86400))).notices


def test_whole_days_that_may_be_seconds_get_a_notice(tmp_path):
    profile = drafted(path := saved(tmp_path, 0))
    assert profile.time_format == "spreadsheet"
    (notice,) = TransactionFile(path, replace(profile, time_format="seconds")).notices
    assert "serial dates" in notice
