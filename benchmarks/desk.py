"""The review desk with a million alerts and ten million archived payments, beside a hundredth of each.

Run it with `python -m benchmarks.desk [--alerts N]`. It fills the database and the archive directly.
"""

import argparse
import http.client
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa

from benchmarks.running import FRAUDLINE, environment, namespace, table
from features.clock import DAY
from features.profile import load_profile
from ingest.archive import layout
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.upkeep import tidy
from review.store.database import Database, one
from stream.state.namespace import Namespace
from tests.review.made_up import alert, store
from tests.servers.choice import running_servers

DAYS = 180


def clients_of(numbers, payments):
    """Each pays about ten times, on any days, and client 1 makes 1% of all payments."""
    return np.where(numbers % 1000 < 10, 1, 2 + layout.events_of(numbers) % (payments // 10))


def fill_archive(archive, payments):
    for day, numbers in enumerate(np.array_split(np.arange(payments), DAYS)):
        ids, clients = list(map(str, numbers.tolist())), clients_of(numbers, payments)
        own = {"TransactionID": ids, layout.KEY: layout.keys_of(ids), layout.DAY_OF: np.full(len(ids), day)}
        paid = {"TransactionAmt": numbers % 9973 / 10, "card1": clients * 1.0, "addr1": clients % 300 * 1.0}
        paid |= {layout.CLIENT: clients, layout.TIME: DAY * (day + np.arange(len(ids)) / len(ids))}
        archive["transactions"].append(pa.table(own | paid))
        decided = pa.array([(0.1, False, "approve", "m1", None, [], None)], pa.struct(layout.DECISION))
        decisions = dict(zip(layout.DECISION, decided.take(0 * numbers).flatten(), strict=True))
        archive["decisions"].append(pa.table(own | decisions | {"revision": 0 * numbers}))
        if day % 10 == 5:
            tidy(archive)


def fill_desk(database, payments):
    """Every tenth payment has an alert. Returns how many it stored a second."""
    chance, seconds = np.random.default_rng(0), 0.0
    for numbers in np.array_split(np.arange(0, payments, 10), payments // 30_000 + 1):
        rows = zip(numbers.tolist(), clients_of(numbers, payments).tolist(), strict=True)
        bodies = [
            alert(n, f"{client:016x}", n % 9973 / 10, chance.uniform(0.2, 1), time=n * DAYS * DAY // payments)
            for n, client in rows
        ]
        began = time.perf_counter()
        store(database, *bodies)
        seconds += time.perf_counter() - began
    return payments / 10 / seconds


def milliseconds(address, path, times=7):
    url, taken = urlsplit(address), []
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        for _ in range(times):
            started = time.perf_counter()
            connection.request("GET", f"{path}{'&' if '?' in path else '?'}{url.query}")
            (response := connection.getresponse()).read()
            taken.append(1000 * (time.perf_counter() - started))
            assert response.status == 200, f"{path} answered {response.status}"
    return statistics.median(taken)


def measure(alerts):
    with namespace() as settings, tempfile.TemporaryDirectory() as folder:
        Namespace(settings).claim(load_profile())
        (archive := Archive(Address(f"{folder}/archive"))).claim(settings.namespace, load_profile())
        fill_archive(archive, 10 * alerts)
        with closing(Database(Path(folder, "desk.sqlite"), settings.namespace)) as database:
            print(f"Stored {alerts:,} alerts at {fill_desk(database, 10 * alerts):,.0f} a second.")
            with database.read() as db:
                cases = one(db, "SELECT count(*) FROM cases")
                usual, client = db.execute("SELECT id, client FROM cases WHERE alerts = 2").fetchone()
        pages = {
            "The queue": "/",
            "Its last page": f"/?page={cases // 25}",
            "Its middle page": f"/?page={cases // 50}",
            "A filter": "/?score=0.9&amount=100",
            "A filter that matches nothing": "/?amount=1e9",
            "A search for an id": f"/?q={5 * alerts}",
            "A search for an amount": "/?q=123.40",
            "A search that matches every alert": "/?q=example.com",
            "A usual case, with its client's payments": f"/cases/{usual}",
            "The case with 1% of all": "/cases/1",
            "A usual card's payments": f"/payments?column=card1&value={int(client, 16)}",
            "A busy value's payments": "/payments?column=addr1&value=7",
            "The overview": "/overview",
            "The audit trail": "/audit",
        }
        command = [*FRAUDLINE, "review", "--port", "0", "--database", database.path]
        env = environment(settings, FRAUDLINE_ARCHIVE=archive.address.root)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as desk:
            try:
                address = desk.stdout.readline().split()[-1]
                time.sleep(3)  # Its jobs connect.
                return {name: milliseconds(address, path) for name, path in pages.items()}
            finally:
                desk.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alerts", type=int, default=1_000_000)
    alerts = parser.parse_args().alerts
    with running_servers() as servers:
        os.environ.update(servers.env)
        small, large = measure(alerts // 100), measure(alerts)
    lines = [
        [name, f"{ms:.1f}", f"{large[name]:.1f}", f"{large[name] / ms:.1f}"] for name, ms in small.items()
    ]
    table(
        "Pages, in milliseconds", ["Page", f"{alerts // 100:,} alerts", f"{alerts:,}", "Times as long"], lines
    )


if __name__ == "__main__":
    main()
