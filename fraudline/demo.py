"""The main job on embedded servers, in a folder that is gone afterwards."""

import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from features.errors import Failure
from features.labels import LabelFeed
from features.profile import Profile, load_profile
from fraudline.alert_table import AlertTable
from fraudline.inputs import open_file
from fraudline.terminal import progress_bar, say
from ingest.drafting.profile import draft
from ingest.files.transactions import TransactionFile
from scoring.scorer import Scorer
from stream.clients.topics import ensure_topics
from stream.embedded.process import ServerProcess, free_ports
from stream.embedded.servers import embedded_servers
from stream.state.namespace import Namespace, open_namespace
from stream.tools.alerts import read_alerts
from stream.tools.backfill import backfill
from stream.tools.replay import Pace, Replay, Replayed
from training.recipe import Recipe
from training.synth.files import synthesize, synthesize_shop
from training.train import train

MADE_UP_ROWS, SHOP_ROWS = 12_000, 20_000
SECONDS = 90
"""How long a paced replay takes, unless the file is so large that it would pass FASTEST."""
FASTEST = 1000


def run_demo(path: Path | None, identity: Path | None, profile: Profile, once: bool, shop: bool) -> None:
    # Settings meant for real servers must not reach the demo's.
    for name in [name for name in os.environ if name.startswith("FRAUDLINE_")]:
        if not name.startswith(("FRAUDLINE_SECRET_", "FRAUDLINE_REVIEW_")):
            del os.environ[name]
    with ExitStack() as stack:
        servers = stack.enter_context(embedded_servers())
        os.environ.update(servers.env)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fraudline-demo-")))
        namespace = open_namespace()
        with progress_bar() as progress:
            if shop:
                path = synthesize_shop(SHOP_ROWS, folder, progress=progress)
                (folder / "shop.toml").write_text(draft(path), encoding="utf-8")
                profile = load_profile(folder / "shop.toml")
            elif path is None:
                path, identity = synthesize(MADE_UP_ROWS, folder, progress=progress)
            file = open_file(path, identity, profile)
            trained = train(file, Recipe(), progress)
            trained.bundle.write(folder / "bundle")
            feed = LabelFeed(trained.bundle.manifest.label_delay)
            since = float(trained.test.time.min() if len(trained.test.time) else file.times[-1])
            past = backfill(namespace, Scorer(trained.bundle), file, feed, progress, since)
            progress("Starting a worker", 0)
            ensure_topics(namespace.settings)
            worker = stack.enter_context(_start("serve", "--http-port", folder, "--bundle", "../bundle"))
            desk = None if once else stack.enter_context(_start("review", "--port", folder))
            while not namespace.workers():
                _check(worker)
                time.sleep(0.1)
        count = file.count - past.new
        say(f"Trained, and backfilled the first {past.new:,} transactions. Replaying the last {count:,}.")
        invitation = _invitation(desk) if desk else ""
        print(invitation, end="", flush=True)
        # The embedded broker keeps little, so the replay must stay close to the worker.
        pace = Pace(rate=None if once else min(count / SECONDS, FASTEST), slice_rows=400, lead=3)
        flagged = _watch(namespace, Replay(namespace, profile, feed, pace, say), file, since, worker)
        print(_summary(file, profile, since, flagged, made_up=path.is_relative_to(folder)), flush=True)
        if desk and sys.stdin.isatty():
            print(f"{invitation}The desk stays open until Ctrl-C.", flush=True)
            with suppress(KeyboardInterrupt):
                threading.Event().wait()


def _start(command: str, port_flag: str, folder: Path, *options: str) -> ServerProcess:
    (port,) = free_ports(1)
    arguments = [sys.executable, "-m", "fraudline", command, port_flag, str(port), *options]
    return ServerProcess(f"fraudline {command}", arguments, folder / command, port)


def _check(server: ServerProcess) -> None:
    if server.process and server.process.poll() is not None:
        raise Failure(f"{server.name} has stopped. Its log ends:\n{server.log.read_text()[-2000:]}")


def _invitation(desk: ServerProcess) -> str:
    while not (line := re.search("Review desk: .*\n", desk.log.read_text())):
        _check(desk)
        time.sleep(0.05)
    return line[0]


def _watch(
    namespace: Namespace, replay: Replay, file: TransactionFile, since: float, worker: ServerProcess
) -> set[str]:
    """Shows the alerts as they come, until the replay is over. Returns the flagged ids."""
    replayed: Future[Replayed] = Future()

    def send() -> None:
        try:
            replayed.set_result(replay.run(file, since, lambda *_: None))
        except Exception as error:
            replayed.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    table, flagged = AlertTable(), set[str]()
    # Once the replay is over every alert is on the topic, and one reading to its end finds the rest.
    for follow in (True, False):
        for batch in read_alerts(namespace.settings, from_beginning=True, follow=follow, say=say):
            new = [alert for alert, _ in batch if str(alert.id) not in flagged]
            table.show(new)
            flagged |= {str(alert.id) for alert in new if alert.flagged}
            _check(worker)
            if follow and replayed.done():
                break
        replayed.result()
    return flagged


def _summary(file: TransactionFile, profile: Profile, since: float, flagged: set[str], made_up: bool) -> str:
    rows = frauds = caught = 0
    money = saved = 0.0
    for chunk in file.chunks(profile.schema()):
        later = chunk.rows.time >= since
        fraud = later & (chunk.is_fraud == 1)
        hit = fraud & np.array([id_ in flagged for id_ in chunk.rows.ids])
        rows, frauds, caught = rows + later.sum(), frauds + fraud.sum(), caught + hit.sum()
        money, saved = money + chunk.rows.amount[fraud].sum(), saved + chunk.rows.amount[hit].sum()
    lines = [
        f"\n{rows:,} transactions gave {_alerts(len(flagged))}.",
        f"Against the labels: {caught:,} of {frauds:,} frauds caught (recall {caught / max(frauds, 1):.0%}, "
        f"{saved / (money or 1):.0%} of their money), with {_alerts(len(flagged) - caught, 'false ')} "
        f"(precision {caught / max(len(flagged), 1):.0%}).",
    ]
    return "\n".join(lines + ["The data is made up, so these figures say nothing of real fraud."] * made_up)


def _alerts(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}alert{'' if count == 1 else 's'}"
