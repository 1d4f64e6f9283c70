"""The fixtures that every room's tests share."""

import os
import uuid
from pathlib import Path

import hypothesis
import pytest

from features.errors import Failure
from stream.settings import Settings
from tests import commands
from tests.servers import apache_kafka
from tests.servers.choice import NO_REAL_KAFKA, choose, running_servers

hypothesis.settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("quick")

SERVER_KIND = pytest.StashKey[str]()
TEST_VARIABLES = ("FRAUDLINE_DATA", "FRAUDLINE_SERVERS", "FRAUDLINE_TEST_")


def pytest_configure(config):
    config.addinivalue_line("markers", "real_kafka: needs Apache Kafka, not the embedded broker")
    # A developer's shell may point at servers that matter.
    for name in list(os.environ):
        if name.startswith("FRAUDLINE_") and not name.startswith(TEST_VARIABLES):
            del os.environ[name]
    try:
        config.stash[SERVER_KIND] = choose()
    except Failure as error:
        raise pytest.UsageError(str(error)) from None
    if config.stash[SERVER_KIND] != "embedded" and apache_kafka.can_run():
        apache_kafka.java()  # Fetches the jars once, before the parallel processes would race to.


def pytest_report_header(config):
    return f"servers: {config.stash[SERVER_KIND]}"


def pytest_collection_modifyitems(config, items):
    if config.stash[SERVER_KIND] == "embedded":
        for item in items:
            if item.get_closest_marker("real_kafka"):
                item.add_marker(pytest.mark.skip(reason=f"{item.name} is left out: {NO_REAL_KAFKA}."))


@pytest.fixture(scope="session")
def servers(pytestconfig):
    with running_servers(pytestconfig.stash[SERVER_KIND]) as servers:
        yield servers


@pytest.fixture
def settings(servers):
    return Settings(
        kafka=servers.kafka,
        kafka_config=servers.env.get("FRAUDLINE_KAFKA_CONFIG"),
        kafka_embedded=not servers.real,
        redis=servers.redis,
        namespace=f"test-{uuid.uuid4().hex[:12]}",
        partitions=4,
    )


@pytest.fixture
def namespace_env(request):
    """The variables that match `settings`, if the test uses it."""
    if "settings" not in request.fixturenames:
        return {}
    given = request.getfixturevalue("settings").model_dump(exclude_unset=True, exclude_none=True)
    return {f"FRAUDLINE_{name.upper()}": str(value) for name, value in given.items()}


@pytest.fixture
def cli(namespace_env):
    def cli(*args, env=None, **options):
        return commands.run(*args, env=namespace_env | (env or {}), **options)

    return cli


@pytest.fixture
def spawn(namespace_env, tmp_path_factory):
    started = []

    def spawn(*args, env=None, **options):
        folder = tmp_path_factory.mktemp("spawned")
        started.append(commands.Spawned(args, namespace_env | (env or {}), folder, **options))
        return started[-1]

    yield spawn
    for process in started:
        process.end()
        # pytest shows this only if the test failed.
        print(f"--- {' '.join(process.args[2:])}\n{process.err.read_text(errors='replace')[-4000:]}")


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """A folder with train_transaction.csv and train_identity.csv: 6,000 rows over days 1 to 90."""
    from training.synth.files import synthesize

    folder = tmp_path_factory.mktemp("made-up")
    synthesize(6000, folder)
    return folder


@pytest.fixture(scope="session")
def bundle_path(made_up, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "bundle"
    identity = made_up / "train_identity.csv"
    commands.run("train", made_up / "train_transaction.csv", "--identity", identity, "--out", path)
    return path


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with shop_transactions.csv, its drafted shop.toml, and a bundle."""
    from ingest.drafting.profile import draft
    from training.synth.files import synthesize_shop

    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.toml").write_text(draft(synthesize_shop(12_000, folder)))
    options = "--profile", folder / "shop.toml", "--out", folder / "bundle", "--trees", 80
    (folder / "printed").write_text(commands.run("train", folder, *options).stdout)
    return folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FRAUDLINE_DATA"):
        pytest.skip("FRAUDLINE_DATA does not name a folder of real data.")
    return Path(os.environ["FRAUDLINE_DATA"]).resolve(strict=True)
