"""The fixtures that every room's tests share."""

import fcntl
import os
import shutil
import socket
import uuid
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import hypothesis
import pytest

from features.errors import Failure
from stream.settings import Settings
from tests import commands
from tests.servers import apache_kafka
from tests.servers.choice import NO_REAL_KAFKA, choose, running_servers
from tests.stream import in_process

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
    # Each of over a hundred new processes would compile the sources again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # With every core busy, the threads of XGBoost and OpenBLAS only wait for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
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
    if hasattr(config, "workerinput"):
        # Files that start processes take longest. With the others last, the parallel runs end together.
        starts = Counter(item.path for item in items if {"spawn", "rig"} & {*item.fixturenames})
        items.sort(key=lambda item: -starts[item.path])


@pytest.fixture(scope="session")
def servers(pytestconfig):
    with running_servers(pytestconfig.stash[SERVER_KIND], brief=True) as servers:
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
def command(namespace_env):
    """Runs a command in this process, and returns its standard output."""
    return partial(in_process.run, namespace_env)


@pytest.fixture
def cli(namespace_env, tmp_path_factory):
    """Runs a command in a new process, for a test of its exit code, standard error or start."""

    def cli(*args, env=None, **options):
        temporary = {"TMPDIR": tmp_path_factory.mktemp("command")}
        return commands.run(*args, env=namespace_env | temporary | (env or {}), **options)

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


@pytest.fixture
def dead_address():
    """Gives a new address at which nothing listens. Its port is held, so that no other server takes it."""
    with ExitStack() as stack:

        def dead_address():
            (held := stack.enter_context(socket.socket())).bind(("127.0.0.1", 0))
            return f"127.0.0.1:{held.getsockname()[1]}"

        yield dead_address


@pytest.fixture(scope="session")
def built_once(pytestconfig, tmp_path_factory):
    """Gives the folder of a name, which the first of the parallel processes to ask fills with `build`."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if hasattr(pytestconfig, "workerinput") else own) / "built"
    shared.mkdir(exist_ok=True)

    def built_once(name, build):
        folder, done = shared / name, shared / f"{name}.done"
        with (shared / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return built_once


@pytest.fixture(scope="session")
def made_up(built_once):
    """A folder with train_transaction.csv and train_identity.csv: 6,000 rows over days 1 to 90."""
    from training.synth.files import synthesize

    return built_once("made-up", partial(synthesize, 6000))


@pytest.fixture(scope="session")
def bundle_path(made_up, built_once):
    def build(folder):
        files = made_up / "train_transaction.csv", "--identity", made_up / "train_identity.csv"
        commands.run("train", *files, "--out", folder / "bundle")

    return built_once("trained", build) / "bundle"


@pytest.fixture(scope="session")
def shop(built_once):
    """A folder with shop_transactions.csv, its drafted shop.toml, and a bundle."""
    from ingest.drafting.profile import draft
    from training.synth.files import synthesize_shop

    def build(folder):
        (folder / "shop.toml").write_text(draft(synthesize_shop(12_000, folder)))
        options = "--profile", folder / "shop.toml", "--out", folder / "bundle", "--trees", 80
        (folder / "printed").write_text(in_process.run({}, "train", folder, *options))

    return built_once("shop", build)


@pytest.fixture(scope="session")
def real_bundle(real_data, built_once):
    """Gives a bundle of 30 trees for a sample of the real data."""

    def real_bundle(sample):
        def build(folder):
            in_process.run({}, "train", real_data / sample, "--out", folder / "bundle", "--trees", 30)

        return built_once(f"real-{sample}", build) / "bundle"

    return real_bundle


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FRAUDLINE_DATA"):
        pytest.skip("FRAUDLINE_DATA does not name a folder of real data.")
    return Path(os.environ["FRAUDLINE_DATA"]).resolve(strict=True)
