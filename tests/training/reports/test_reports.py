import base64
import re
from html import unescape
from xml.etree import ElementTree

import msgspec
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from features.errors import BadInput
from fraudline.cli import app
from scoring.bundle import load_bundle
from training.evaluation.held_out import Evaluation
from training.evaluation.metrics import Tested
from training.reports.model_report import write_model_report
from training.reports.summary import summary

PROFILE = """
id = "id"
time = "at"
time_format = "datetime"
amount = "sum"
label = "bad"
partition_key = "card"
client = ["card"]
categorical = ["shop"]
blocks = '.*x\\d'
"""
# Cards a and b are always honest, c is always fraudulent, d is mixed, and e is seen once.
PAYMENTS = pd.DataFrame(
    {
        "id": range(10),
        "at": [f"2024-03-0{1 + row // 4} {row:02}:00:00" for row in range(10)],
        "sum": [10, 10, 20, 20, 0, 100, 300, 30, 500, -6],
        "card": list("aabbbccdde"),
        "shop": ["<b>店</b>"] * 6 + ["web"] * 3 + [None],
        "$\\<x1": [1, 2, 3, 4, 5, 6, 7, None, None, None],
        "$\\<$x2": [2, 4, 6, 8, 10, 12, 14, None, None, None],
        "bad": [0, 0, 0, 0, 0, 1, 1, 0, 1, 0],
    }
)


def explore(*arguments):
    CliRunner().invoke(app, ["explore", *map(str, arguments)], catch_exceptions=False)


def words(path):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", path.read_text(encoding="utf-8"))).split())


def charts(path):
    """Checks that the page points to nothing outside itself."""
    addresses = re.findall(r'(?:src|href)="([^"]*)"', path.read_text(encoding="utf-8"))
    assert all(address.startswith("data:image/svg+xml;base64,") for address in addresses)
    return [ElementTree.fromstring(base64.b64decode(address.split(",")[1])) for address in addresses]


def report_on(payments, folder, out="report.html"):
    payments.to_csv(folder / "payments.csv", index=False)
    (folder / "profile.toml").write_text(PROFILE)
    explore(folder / "payments.csv", "--profile", folder / "profile.toml", "--out", folder / out)
    return folder / out


def test_the_data_report_holds_the_files_own_counts_and_text(tmp_path):
    page = report_on(PAYMENTS, tmp_path)
    text = words(page)
    assert "Transactions 10 Frauds 3 Fraud rate 30.0% Clients 5" in text
    assert "Legitimate 7 70.0% 10.00 12.00 84 Fraud 3 30.0% 300.00 300.00 900" in text
    assert "<b>店</b> 6 60.0% 1 16.7% web 3 30.0% 2 66.7% (missing) 1 10.0% 0 0%" in text
    assert "All clients 4 2 (50.0%) 1 (25.0%) 1 (25.0%)" in text
    assert re.search(r"Uncorrelated \S+x\d, \S+x\d 2 30.0% 1 ", text)
    assert "$\\<$x2" in "".join(charts(page)[-1].itertext())


def test_a_file_with_no_labels_and_one_row_gets_a_report(tmp_path):
    assert "No row has a label" in words(report_on(PAYMENTS[["id", "at", "sum"]][:1], tmp_path))


def test_the_report_never_replaces_the_data(tmp_path):
    with pytest.raises(BadInput, match="left alone"):
        report_on(PAYMENTS, tmp_path, out="payments.csv")
    assert len(pd.read_csv(tmp_path / "payments.csv")) == 10


def test_a_full_width_report_agrees_with_pandas(made_up, tmp_path):
    explore(made_up, "--out", tmp_path / "report.html")
    table, text = pd.read_csv(made_up / "train_transaction.csv"), words(tmp_path / "report.html")
    for name in ("ProductCD", "card6"):
        value = table[name].mode()[0]
        labels = table.isFraud[table[name] == value]
        assert f"{value} {len(labels):,} {len(labels) / len(table):.1%} {labels.sum()} " in text
    assert "The 339 columns" in text
    assert len(charts(tmp_path / "report.html")) >= 9 + 11


def test_the_model_report_holds_weighted_figures_and_reasons(bundle_path, tmp_path):
    manifest, page = load_bundle(bundle_path).manifest, tmp_path / "model.html"
    threshold, best = manifest.policy.threshold, manifest.features[3].name
    scores = np.array([1, (1 + threshold) / 2, threshold, threshold / 2, threshold / 3, threshold / 4])
    y, amount = np.float32([1, 0, 1, 1, 0, 0]), np.array([10.0, 1, 20, 70, 1, 1])
    reasons = {"<i>": "too faint", "x1": "copied", "x2": "copied"}
    importance = {best: 6, manifest.features[0].name: 2}
    tested = Tested(np.zeros(6), amount, np.arange(6), y, 3 - 2.0 * y, scores, scores >= threshold)
    evaluation = msgspec.convert(manifest.metrics, Evaluation)
    write_model_report(
        page, manifest, evaluation, ["There is no room for a gap."], tested, importance, reasons
    )
    text = words(page)
    intervals = re.findall(r"[\d.]+ \([\d.]+-[\d.]+\)", summary(manifest, evaluation))
    assert intervals and all(shown in text for shown in ["There is no room for a gap.", *intervals])
    assert f"AUC {7 / 9:.3f} Average precision {(1 + 2 / 5 + 3 / 6) / 3:.3f}" in text
    assert "flagged 41.7% Precision 40.0% Recall 66.7% Fraud money caught 30.0%" in text
    assert re.search(rf"1\. {re.escape(best)} \S+ 75.0%", text)
    assert "<i> too faint x1-x2 copied" in text
    assert len(charts(page)) == 4

    write_model_report(page, manifest, evaluation, [], tested.take(np.arange(0)), importance, {})
    assert "no curves" in words(page)
