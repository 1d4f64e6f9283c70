"""The example in docs/events.md works as it stands."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stream.running import published, start_workers
from tests.waiting import wait_for


@pytest.mark.real_kafka
def test_a_producer_written_from_the_docs_gets_scores_and_alerts(
    settings, namespace_env, spawn, cli, made_up, bundle_path, tmp_path
):
    (example,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/events.md").read_text(), re.S
    )
    assert "fraudline" not in example
    (worker,) = start_workers(spawn, settings, "--bundle", bundle_path)
    script = tmp_path / "produce.py"
    script.write_text(example)
    subprocess.run(
        [sys.executable, script, made_up / "train_transaction.csv"],
        env=os.environ | namespace_env,
        check=True,
    )
    wait_for(lambda: len({score["id"] for score in published(settings, "scores")}) == 6000, "every score")
    flagged = {score["id"] for score in published(settings, "scores") if score["flagged"]}
    wait_for(lambda: {alert["id"] for alert in published(settings, "alerts")} == flagged, "every alert")

    alerts = [json.loads(line) for line in cli("alerts", "--json", "--no-follow").stdout.splitlines()]
    assert len(alerts) == len(flagged) > 0
    for alert in alerts:
        assert alert["score"] >= alert["threshold"]
        assert alert["expected_loss"] == pytest.approx(alert["score"] * alert["amount"], abs=0.01)
        weights = [reason["weight"] for reason in alert["reasons"]]
        assert weights == sorted(weights, reverse=True) != []
        for reason in alert["reasons"]:
            if re.fullmatch(r"[CDV]\d+", reason["feature"]):
                usual = "; the usual is .+|; 99% of payments see .+|, as usual|, as for .+|, which is rare"
                assert re.fullmatch(rf"{reason['feature']} is (missing|-?[\d.]+)({usual})", reason["text"])
    log = worker.err.read_text()
    assert "fraudline backfill" in log
    assert "getting no labels" in log
