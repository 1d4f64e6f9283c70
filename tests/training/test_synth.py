import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from features.errors import BadInput
from training.synth import files
from training.synth.files import synthesize

NAMES = "train_transaction.csv", "train_identity.csv"


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Two chunks' worth, with each row's day and client."""
    transactions, identities = synthesize(files.CHUNK_ROWS + 5000, tmp_path_factory.mktemp("synth"), seed=1)
    rows = pd.read_csv(transactions, engine="pyarrow").copy()
    rows["day"] = rows.TransactionDT // 86400
    rows["client"] = rows.groupby(["card1", "addr1", rows.day - rows.D1], dropna=False).ngroup()
    rows["identified"] = rows.TransactionID.isin(pd.read_csv(identities).TransactionID)
    return rows


@pytest.mark.parametrize("name", NAMES)
def test_columns_and_their_types_are_kaggles(made_up, real_data, name):
    ours, theirs = (
        pd.read_csv(made_up / name),
        pd.read_csv(real_data / "wide" / f"{name}.gz", low_memory=False),
    )
    assert list(ours.dtypes.items()) == list(theirs.dtypes.items())


def test_traffic_has_kaggles_shape(rows):
    assert rows.TransactionID.is_unique and rows.TransactionID.min() > 5_000_000
    assert rows.TransactionDT.is_monotonic_increasing
    assert rows.isFraud.mean() == pytest.approx(0.035, abs=0.001)
    assert rows.identified.mean() == pytest.approx(0.24, abs=0.02)
    assert rows.client.nunique() / len(rows) == pytest.approx(0.4, abs=0.03)
    assert (rows.groupby("client").D1.nunique() > 1).mean() > 0.3


def test_v_columns_come_in_blocks_of_correlated_subsets(rows):
    masked = rows.filter(regex=r"^V\d+$")
    assert masked.shape[1] == 339
    assert len({masked[name].isna().to_numpy().tobytes() for name in masked}) == 15
    assert rows.V12.corr(rows.V13) > 0.75 > rows.V12.corr(rows.V15)


def test_the_first_weeks_are_like_the_last(rows):
    thirds = rows.groupby((rows.day - 1) // 30)[["isFraud", "D1", "C13", "TransactionAmt"]]
    for metrics in thirds.mean(), thirds.size():
        assert np.all(metrics.max() < 1.25 * metrics.min())


def test_fraud_runs_in_episodes_that_outlast_a_week(rows):
    frauds = rows[rows.isFraud == 1]
    assert 0.3 < (frauds.day > frauds.groupby("client").day.transform("min") + 7).mean() < 0.7


def test_fraud_can_be_learned_but_no_column_gives_it_away(rows):
    numbers = rows.select_dtypes("number").drop(columns=["isFraud", "day", "client"])
    fraud = rows.isFraud == 1
    each_auc = (numbers.fillna(-1).rank()[fraud].mean() - (fraud.sum() + 1) / 2) / (~fraud).sum()
    assert each_auc.between(0.15, 0.85).all()
    early, some = rows.day <= 60, numbers.filter(regex=r"^[CD]")
    model = HistGradientBoostingClassifier(max_iter=30, max_depth=3, learning_rate=0.3, random_state=0).fit(
        some[early], fraud[early]
    )
    assert 0.75 < roc_auc_score(fraud[~early], model.predict_proba(some[~early])[:, 1]) < 0.96


def test_the_seed_alone_decides_the_bytes(tmp_path):
    first, other, again = ([p.read_bytes() for p in synthesize(50, tmp_path, seed)] for seed in (4, 5, 4))
    assert first == again != other


def test_one_row_is_enough(tmp_path):
    for seed in range(3):
        assert len(pd.read_csv(synthesize(1, tmp_path, seed)[0])) == 1


@pytest.mark.parametrize("name", [*NAMES, "train_transaction.csv.gz"])
def test_real_files_are_not_replaced_or_hidden(tmp_path, name):
    real = b"TransactionID,isFraud\n3000000,0\n"
    real = gzip.compress(real, mtime=0) if name.endswith(".gz") else real
    (tmp_path / name).write_bytes(real)
    with pytest.raises(BadInput, match="may be real data"):
        synthesize(10, tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: real}


def test_the_command_prints_its_files_and_refuses_too_many_rows(cli, tmp_path):
    printed = cli("synth", "--rows", 20, "--out", tmp_path).stdout
    assert printed.splitlines() == [str(tmp_path / name) for name in NAMES]
    refused = cli("synth", "--rows", 6_000_001, "--out", tmp_path, check=False)
    assert refused.returncode == 2 and "6,000,000" in refused.stderr
