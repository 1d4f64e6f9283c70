"""The main job on embedded servers, in a folder that is gone afterwards."""

import json
import os
import re
import secrets
import shlex
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from features.errors import Failure
from features.labels import LabelFeed
from features.profile import Profile, read_profile
from fraudline.alert_table import AlertTable
from fraudline.commands.api import PORT as API_PORT
from fraudline.inputs import open_file
from fraudline.terminal import progress_bar, say
from ingest.drafting.profile import draft_with_starters
from ingest.drafting.starters import Starter
from ingest.files.locations import Files
from ingest.files.transactions import TransactionFile
from scoring.outputs import Action
from scoring.rules.rule_set import read_rules
from scoring.rules.starters import starter_rules
from scoring.scorer import Scorer
from stream.archive.follower import lag_of
from stream.archive.loading import add_file
from stream.archive.opening import required_archive
from stream.clients.topics import ensure_topics
from stream.embedded.process import LOOPBACK, ServerProcess, free_ports
from stream.embedded.servers import embedded_servers
from stream.state.namespace import Namespace, open_namespace
from stream.state.rules import Rules
from stream.tools.alerts import read_alerts
from stream.tools.backfill import backfill
from stream.tools.replay import Pace, Replay, Replayed
from training.recipe import Recipe
from training.synth.files import synthesize, synthesize_shop
from training.train import train

MADE_UP_ROWS, SHOP_ROWS = 12_000, 15_000
SECONDS = 90
"""How long a paced replay takes, unless the file is so large that it would pass FASTEST."""
FASTEST = 1000
CARD_TESTING = """
[[rule]]
name = "card testing"
when = "new_cards_at_merchant_10m > 5 AND new_share_at_merchant_10m >= 0.9 AND ip_share_at_merchant_10m < 0.9"
action = "decline"
"""


def run_demo(path: Files | None, identity: Path | None, profile: Profile, once: bool, shop: bool) -> None:
    # Settings meant for real servers must not reach the demo's.
    for name in [name for name in os.environ if name.startswith("FRAUDLINE_")]:
        if not name.startswith(("FRAUDLINE_SECRET_", "FRAUDLINE_REVIEW_", "FRAUDLINE_API_")):
            del os.environ[name]
    with ExitStack() as stack:
        servers = stack.enter_context(embedded_servers())
        os.environ.update(servers.env)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fraudline-demo-")))
        # Its processes end by a kill, which would leave their own temporary folders behind.
        os.environ.update(FRAUDLINE_ARCHIVE=str(folder / "kept"), TMPDIR=str(folder))
        namespace, made_up, starters = open_namespace(), path is None, list[Starter]()
        # Only made-up payments may stand behind a token that anyone can guess.
        os.environ.setdefault("FRAUDLINE_API_TOKEN", "demo" if made_up else secrets.token_hex(24))
        with progress_bar() as progress:
            if shop:
                path = synthesize_shop(SHOP_ROWS, folder, progress=progress)
                text, starters = draft_with_starters(path)
                profile = read_profile(text, "The shop's profile")
            elif path is None:
                path, identity = synthesize(MADE_UP_ROWS, folder, progress=progress)
            file = open_file(path, identity, profile)
            trained = train(file, Recipe(), progress)
            trained.bundle.write(folder / "bundle")
            feed = LabelFeed(trained.bundle.manifest.label_delay)
            since = float(trained.test.time.min() if len(trained.test.time) else file.times[-1])
            scorer = Scorer(trained.bundle)
            past = backfill(namespace, scorer, file, feed, progress, since)
            archive = required_archive(namespace.settings)
            add_file(namespace, archive, file, feed, since, progress)
            ensure_topics(namespace.settings)
            if shop:
                rules = read_rules(CARD_TESTING + starter_rules(file, starters, progress), "The shop's rules")
                Rules(namespace).push(scorer.with_rules(rules), "demo")
            progress("Starting a worker", 0)
            worker = stack.enter_context(_start("serve", "--http-port", folder, "--bundle", "../bundle"))
            desk = None if once else stack.enter_context(_start("review", "--port", folder))
            archiver = stack.enter_context(_start("archive", "--http-port", folder))
            api = None if once else stack.enter_context(_start_api(folder))
            while not namespace.workers():
                _check(worker)
                time.sleep(0.1)
            if api:
                _await_line(api, "Ready")
        count = file.count - past.new
        say(f"Trained, and backfilled the first {past.new:,} transactions. Replaying the last {count:,}.")
        invitation = (
            _await_line(desk, "Review desk: .*\n") + _curl(api, profile, since) if desk and api else ""
        )
        print(invitation, end="", flush=True)
        # The embedded broker keeps little, so the replay must stay close to the worker.
        pace = Pace(rate=None if once else min(count / SECONDS, FASTEST), slice_rows=400, lead=3)
        flagged = _watch(namespace, Replay(namespace, profile, feed, pace, say), file, since, worker)
        print(_summary(file, profile, since, flagged, made_up), flush=True)
        while lag_of(namespace.settings, archive.refreshed(), 0)[0]:
            _check(archiver)
            time.sleep(0.2)
        kept = sum(archive["transactions"].rows_by_day().values())
        print(
            f"The archive has all {kept:,} transactions. While the demo runs, it is in {archive.address}.",
            flush=True,
        )
        if desk and sys.stdin.isatty():
            print(f"{invitation}The desk and the API stay open until Ctrl-C.", flush=True)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


def _start(command: str, port_flag: str, folder: Path, *options: str, port: int = 0) -> ServerProcess:
    port = port or free_ports(1)[0]
    arguments = [sys.executable, "-m", "fraudline", command, port_flag, str(port), *options]
    return ServerProcess(f"fraudline {command}", arguments, folder / command, port)


def _start_api(folder: Path) -> ServerProcess:
    """On its usual port, if that is free. The embedded broker is too slow for the usual deadline."""
    try:
        socket.create_server((LOOPBACK, port := API_PORT)).close()
    except OSError:
        port = 0
    return _start("api", "--port", folder, "--deadline", "5s", port=port)


def _curl(api: ServerProcess, profile: Profile, now: float) -> str:
    payment = {profile.id: "my-order", profile.time: profile.clock.write(now), profile.amount: 117.5}
    header = f"Authorization: Bearer {os.environ['FRAUDLINE_API_TOKEN']}"
    command = ["curl", f"http://{LOOPBACK}:{api.port}/v1/decisions", "-H", header, "-d", json.dumps(payment)]
    return f"Ask for a decision: {shlex.join(command)}\n"


def _check(server: ServerProcess) -> None:
    if server.process and server.process.poll() is not None:
        raise Failure(f"{server.name} has stopped. Its log ends:\n{server.log.read_text()[-2000:]}")


def _await_line(server: ServerProcess, pattern: str) -> str:
    while not (line := re.search(pattern, server.log.read_text())):
        _check(server)
        time.sleep(0.05)
    return line[0]


def _watch(
    namespace: Namespace, replay: Replay, file: TransactionFile, since: float, worker: ServerProcess
) -> dict[str, Action | None]:
    """Shows the alerts as they come, until the replay is over. Returns the flagged ids with their actions."""
    replayed: Future[Replayed] = Future()

    def send() -> None:
        try:
            replayed.set_result(replay.run(file, since, lambda *_: None))
        except Exception as error:
            replayed.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    table, flagged = AlertTable(), dict[str, Action | None]()
    # Once the replay is over every alert is on the topic, and one reading to its end finds the rest.
    for follow in (True, False):
        for batch in read_alerts(namespace.settings, from_beginning=True, follow=follow, say=say):
            new = [alert for alert, _ in batch if str(alert.id) not in flagged]
            table.show(new)
            flagged |= {str(alert.id): alert.action for alert in new if alert.flagged}
            _check(worker)
            if follow and replayed.done():
                break
        replayed.result()
    return flagged


def _summary(
    file: TransactionFile, profile: Profile, since: float, flagged: Mapping[str, Action | None], made_up: bool
) -> str:
    rows = frauds = caught = 0
    money = saved = 0.0
    for chunk in file.chunks(profile.schema()):
        later = chunk.rows.time >= since
        fraud = later & (chunk.is_fraud == 1)
        hit = fraud & np.array([id_ in flagged for id_ in chunk.rows.ids])
        rows, frauds, caught = rows + int(later.sum()), frauds + int(fraud.sum()), caught + int(hit.sum())
        money, saved = money + chunk.rows.amount[fraud].sum(), saved + chunk.rows.amount[hit].sum()
    declined = sum(action == "decline" for action in flagged.values())
    by_rules = f", of which rules declined {declined:,}" if declined else ""
    lines = [
        f"\n{rows:,} transactions gave {_alerts(len(flagged))}{by_rules}.",
        f"Against the labels: {caught:,} of {frauds:,} frauds caught (recall {caught / max(frauds, 1):.0%}, "
        f"{saved / (money or 1):.0%} of their money), with {_alerts(len(flagged) - caught, 'false ')} "
        f"(precision {caught / max(len(flagged), 1):.0%}).",
    ]
    return "\n".join(lines + ["The data is made up, so these figures say nothing of real fraud."] * made_up)


def _alerts(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}alert{'' if count == 1 else 's'}"
