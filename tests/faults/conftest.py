"""A broker that these tests may break, and the traffic that they send through it."""

import pytest

from features.families.history import History
from features.families.known_fraud import KnownFraud
from features.families.signals import Signals
from scoring.bundle import load_bundle
from tests import commands
from tests.faults.rig import Rig
from tests.faults.traffic import LABEL_DAYS, Traffic, write_files, write_profile
from tests.servers import apache_kafka


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if not apache_kafka.can_run():
        pytest.skip("The fault tests start Apache Kafka, which needs Java 17 or later with Maven.")
    with apache_kafka.KafkaServer(tmp_path_factory.mktemp("faults-kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def traffic(broker, tmp_path_factory):
    folder, bundle = write_files(24_000, tmp_path_factory.mktemp("traffic")), tmp_path_factory.mktemp("model")
    options = ("--trees", 30, "--selection", "none", "--label-delay", f"{LABEL_DAYS}d")
    options += ("--false-positive-rate", 0.05)  # So that even the first days have alerts.
    options += ("--profile", write_profile(bundle / "profile.toml"))
    commands.run("train", folder, "--out", bundle / "bundle", *options)
    manifest = load_bundle(bundle / "bundle").manifest
    assert all(map(manifest.uses, (History, KnownFraud, Signals)))
    return Traffic.of(folder, bundle / "bundle")


@pytest.fixture
def rig(broker, traffic, tmp_path):
    with Rig(broker, traffic, tmp_path) as rig:
        yield rig
        print(rig.logs())  # pytest shows this only if the test failed.
