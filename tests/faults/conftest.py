"""A broker that these tests may break, and the traffic that they send through it."""

from functools import partial

import pytest

from features.families.history import History
from features.families.known_fraud import KnownFraud
from features.families.signals import Signals
from scoring.bundle import load_bundle
from tests.faults.rig import Rig
from tests.faults.traffic import LABEL_DAYS, Traffic, write_files, write_profile
from tests.servers import apache_kafka
from tests.stream.in_process import run


@pytest.fixture(scope="session", autouse=True)
def java():
    if not apache_kafka.can_run():
        pytest.skip("The fault tests start Apache Kafka, which needs Java 17 or later with Maven.")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """It ends with its file, as an idle one costs more than a new start."""
    with apache_kafka.KafkaServer(tmp_path_factory.mktemp("faults-kafka"), brief=True) as server:
        yield server


@pytest.fixture(scope="session")
def traffic(built_once):
    folder = built_once("traffic", partial(write_files, 24_000))

    def build(model):
        options = ("--trees", 30, "--selection", "none", "--label-delay", f"{LABEL_DAYS}d")
        options += ("--false-positive-rate", 0.05)  # So that even the first days have alerts.
        options += ("--profile", write_profile(model / "profile.toml"))
        run({}, "train", folder, "--out", model / "bundle", *options)

    bundle = built_once("traffic-model", build) / "bundle"
    manifest = load_bundle(bundle).manifest
    assert all(map(manifest.uses, (History, KnownFraud, Signals)))
    return Traffic.of(folder, bundle)


@pytest.fixture
def rig(broker, traffic, tmp_path):
    with Rig(broker, traffic, tmp_path) as rig:
        yield rig
        print(rig.logs())  # pytest shows this only if the test failed.
