"""Promise: the archive holds each event once, through kills, a second copy and a full disk."""

import random
import re
import resource
import sys
import urllib.request

import boto3
import pytest

from features.profile import load_profile
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.table import Overtaken
from stream.embedded.process import LOOPBACK, ServerProcess, free_ports
from stream.state.namespace import Namespace
from tests.stream.archive.reading import ids, label, payment, score, table
from tests.stream.in_process import send
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka


@pytest.fixture(autouse=True)
def served(settings):
    Namespace(settings).claim(load_profile())


@pytest.fixture
def on_s3(namespace_env, settings, monkeypatch, tmp_path):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", str(port)]
    login = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "REGION": "us-east-1", "ALLOW_HTTP": "true"}
    for name, value in (login | {"ENDPOINT_URL": f"http://{LOOPBACK}:{port}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    namespace_env["FRAUDLINE_ARCHIVE"] = f"s3://{settings.namespace}/kept"
    with ServerProcess("moto", command, tmp_path, port):
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket=settings.namespace)
        yield namespace_env["FRAUDLINE_ARCHIVE"]


def publish(settings, numbers):
    send(settings, "transactions", [payment(id_, 1 + id_ // 500, card1=id_ % 50) for id_ in numbers])
    send(settings, "scores", [score(id_) for id_ in numbers])
    send(settings, "labels", [label(id_) for id_ in numbers if id_ % 10 == 0])


@pytest.mark.parametrize("place", ["kept", "on_s3"])
def test_two_copies_that_are_killed_as_they_write(settings, spawn, command, place, request):
    address, chance, sent = request.getfixturevalue(place), random.Random(17), 0
    copies = [spawn("archive"), spawn("archive")]
    archive = Archive(Address.of(address))
    for _ in range(2):
        for copy in copies:
            wait_for(lambda copy=copy: "Archiving" in copy.err.read_text(), "both copies", 120)
        watched = archive[chance.choice(["transactions", "labels", "decisions"])]
        watched.refresh()
        before = watched.version
        publish(settings, range(sent, sent := sent + 400))
        wait_for(lambda own=watched, before=before: own.refresh() or own.version > before, "a commit")
        copies.pop(chance.randrange(2)).kill()
        copies += [spawn("archive")] if sent < 800 else []
    command("archive", "--once")
    assert ids(address) == ids(address, "decisions") == list(range(sent))
    assert ids(address, "labels") == list(range(0, sent, 10))
    assert "16 transactions have that card1" in command("erase", "card1=7", "--yes")
    assert ids(address) == [id_ for id_ in range(sent) if id_ % 50 != 7]


def test_a_write_on_an_older_version_is_refused_whatever_came_between(settings, command, kept):
    publish(settings, range(3))
    command("archive", "--once")
    changes = {
        "append": lambda own: own.append(rows),
        "delete": lambda own: own.delete("archive_offset >= 0"),
        "purge": lambda own: own.purge(),
    }
    for change in changes.values():
        stale, fresh = (Archive(Address.of(kept))["transactions"] for _ in range(2))
        rows = stale.read().drop_columns("archive_batch")
        change(fresh)
        with pytest.raises(Overtaken):
            stale.append(rows)


def test_a_merge_of_files_cannot_bring_deleted_rows_back(settings, command, kept):
    for first in (0, 10):
        publish(settings, range(first, first + 3))
        command("archive", "--once")
    stale, fresh = (Archive(Address.of(kept))["transactions"] for _ in range(2))
    fresh.delete("card1 = 1")
    with pytest.raises(Overtaken):
        stale.compact([1], 1 << 20)
    assert ids(kept) == [0, 2, 10, 11, 12]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can lift another process's limit.")
def test_a_full_disk_loses_nothing(settings, spawn, kept):
    def limit(size):
        resource.prlimit(archiver.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    archiver = spawn("archive")
    publish(settings, range(10))
    wait_for(lambda: len(table(kept, "decisions")) == 10, "the first rows", 120)
    limit(10_000)
    publish(settings, range(10, 2000))
    wait_for(lambda: "File too large" in archiver.err.read_text(), "the failure")
    limit(resource.RLIM_INFINITY)
    wait_for(lambda: len(table(kept, "decisions")) >= 2000, "the other rows")
    assert ids(kept) == ids(kept, "decisions") == list(range(2000))
    with urllib.request.urlopen(re.search(r"http://\S+/metrics", archiver.err.read_text())[0]) as page:
        assert b'fraudline_archive_failures_total{service="storage"}' in page.read()
    archiver.terminate()
    assert archiver.wait(30) == 0
