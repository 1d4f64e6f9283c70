"""Promise: what the release stored opens whole."""

import csv
import json
import os
import subprocess
import sys

import pytest

from features.clock import DAY
from stream.state import migration
from stream.state.lists import Lists
from stream.state.models import Models
from stream.state.namespace import FORMAT, Namespace
from tests.released import released_folder
from tests.stream.in_process import run, send
from tests.stream.running import backtest, latest, published, start_workers
from tests.waiting import wait_for

pytestmark = pytest.mark.real_kafka

ALLOW = """
import time
from stream.clients.lists import Entry, Lists
from stream.clients.namespace import Namespace
from stream.settings import Settings
entry = Entry("old", "allow", "card1", 1, "a card", "Known", "Ana", time.time() + 3600)
Lists(Namespace(Settings())).put(entry)
"""


def differing(scores, expected):
    return sum(abs(score - expected[id_][0]) > 1e-6 for id_, score in scores.items())


def test_a_released_bundle_and_namespace_go_on_serving(
    settings, namespace_env, spawn, cli, command, made_up, tmp_path, monkeypatch
):
    old, bundle, space = released_folder(), tmp_path / "bundle", Namespace(settings)
    with (made_up / "train_transaction.csv").open() as file:
        rows = list(csv.DictReader(file))
    early = [row for row in rows if int(row["TransactionDT"]) < 61 * DAY]
    with (tmp_path / "early.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(early)
    cli("train", made_up, "--out", bundle, "--trees", 20, cwd=old)
    assert json.loads((bundle / "manifest.json").read_text())["format"] == 1
    cli("backfill", made_up, "--bundle", bundle, "--until", 40, cwd=old)
    model = cli("model", "push", bundle, "--promote", cwd=old).stdout.strip()
    subprocess.run([sys.executable, "-c", ALLOW], env=os.environ | namespace_env, cwd=old, check=True)
    worker = spawn("serve", cwd=old)
    wait_for(space.workers, "the released worker", 180)
    identity = "--identity", made_up / "train_identity.csv"
    cli("replay", tmp_path / "early.csv", *identity, "--from", 41, cwd=old)
    send(settings, "identities", [{"TransactionID": "never", "DeviceInfo": "Windows"}])
    wait_for(lambda: space.redis.exists(space.keys.named("t:never")), "the identity to wait")
    assert "Stop them first" in cli("migrate", check=False).stderr
    worker.terminate()
    assert worker.wait(60) == 0

    def interrupt(*_):
        if space.redis.keys(space.keys.named("k:*")):
            raise KeyboardInterrupt

    monkeypatch.setattr(migration, "_PAGE", 200)
    with pytest.raises(KeyboardInterrupt):
        migration.migrate(space, interrupt)
    assert space.redis.keys(space.keys.named("h:*"))
    start_workers(spawn, settings)
    assert (space.checkpoint().count("format"), space.redis.keys(space.keys.named("h:*"))) == (FORMAT, [])
    assert "is up to date" in run(namespace_env, "migrate")
    assert space.redis.zrange(space.keys.waiting, 0, -1) == [space.keys.named("t:never").encode()]

    command("replay", made_up, "--from", 61)
    later = {row["TransactionID"] for row in rows[len(early) :]}
    scores = {id_: out["score"] for id_, out in latest(published(settings, "scores")).items() if id_ in later}
    now = backtest(command, tmp_path / "now.csv", made_up, "--bundle", bundle)
    then = backtest(lambda *args: cli(*args, cwd=old), tmp_path / "then.csv", made_up, "--bundle", bundle)
    assert (scores.keys(), differing(scores, now)) == (later, 0)
    # A mean may differ from the release's in its last bit, and a tree may split exactly there.
    assert differing(scores, then) <= len(later) / 500

    # The inputs that the release kept still serve a late identity.
    bare = next(
        row["TransactionID"] for row in early[::-1] if not space.records([row["TransactionID"]])[0].identity
    )
    send(settings, "identities", [{"TransactionID": bare, "DeviceInfo": "Windows"}])
    wait_for(lambda: space.records([bare])[0].revision == 1, "the revision")
    assert json.loads(run(namespace_env, "explain", early[-9]["TransactionID"], "--json"))["inputs"][
        "card1"
    ] == float(early[-9]["card1"])

    # Its lists and promotions have been made safe from a loss.
    space.redis.delete(*map(space.keys.named, ("lists", "promotions", f"model:{model}")))
    space.redis.hdel(space.keys.checkpoint, "control")
    wait_for(lambda: Models(space).promotions() == [model], "the promotion to be restored")
    assert [entry.id for entry in Lists(space).entries()] == ["old"]
    assert Models(space).bundle(model).manifest.format == 1
