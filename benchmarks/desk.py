"""The review desk at a million alerts: how fast it takes them in from Kafka, and how fast its pages answer.

Run it with `python -m benchmarks.desk [--alerts N]`.
"""

import argparse
import http.client
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from review.store.database import one
from stream.clients.kafka import admin, producer
from stream.clients.topics import ensure_topics
from stream.settings import Settings
from tests.review.made_up import alert
from tests.servers.choice import running_servers

# Sent at a time, and taken in before the next: the embedded broker keeps only 5 MiB a partition.
ROUND = {True: 100_000, False: 8000}


def send(settings, first, last, total):
    """Two alerts a client on average, and one client with 1% of them all."""
    writer, chance = producer(settings), random.Random(first)
    for id_ in range(first, last):
        client = 0 if id_ % 100 == 0 else chance.randrange(1, total // 2 + 2)
        amount, score = round(chance.lognormvariate(4, 1), 2), chance.uniform(0.2, 1)
        body = alert(50_000_000 + id_, client, amount, score, time=id_ * 180 * 86400 // total)
        writer.produce(settings.topic("alerts"), body, str(id_))
        if id_ % 10_000 == 0:
            writer.flush()
    writer.flush()


def milliseconds(address, *paths, times=200):
    """The median time of each page. They are asked for in turn, so that noise falls on all alike."""
    url = urlsplit(address)
    taken = [[] for _ in paths]
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        for _ in range(times):
            for path, found in zip(paths, taken, strict=True):
                started = time.perf_counter()
                connection.request("GET", f"{path}{'&' if '?' in path else '?'}{url.query}")
                response = connection.getresponse()
                response.read()
                found.append(1000 * (time.perf_counter() - started))
                assert response.status == 200, f"{path} answered {response.status}"
    return [statistics.median(found) for found in taken]


def measure(settings, address, path, total, round_):
    [empty] = milliseconds(address, "/")
    print(f"{'Queue of an empty desk':<36}{empty:8.2f} ms")
    with closing(sqlite3.connect(path)) as db:
        rates = []
        for first in range(0, total, round_):
            last, started = min(first + round_, total), time.perf_counter()
            send(settings, first, last, total)
            while (one(db, "SELECT max(number) FROM alerts") or 0) < last:
                time.sleep(0.02)
            rates.append((last - first) / (time.perf_counter() - started))
            print(f"{last:,} alerts stored, at {rates[-1]:,.0f} a second", file=sys.stderr)
        cases = one(db, "SELECT count(*) FROM cases")
        size = one(db, "PRAGMA page_count") * one(db, "PRAGMA page_size")
        largest = one(db, "SELECT id FROM cases ORDER BY alerts DESC")
        usual = one(db, "SELECT id FROM cases WHERE alerts = 2")
    quick = {
        "Empty page (no case has the status)": "/?status=fraud",
        "Queue": "/",
        "Queue, filtered": "/?score=0.9&amount=100",
        "Queue, linked to fraud (none is)": "/?linked=true",
        "Search for an id": f"/?q={50_000_000 + total // 2}",
        "Case of 2 alerts": f"/cases/{usual}",
        f"Case of {total // 100:,} alerts": f"/cases/{largest}",
    }
    slow = {
        "Queue, last page": f"/?page={cases // 25}",
        "Amount filter that matches nothing": "/?amount=1e9",
        "Search that matches everything": "/?q=example.com",
        "Overview": "/overview",
    }
    for pages, times in ((quick, 200), (slow, 3)):
        for name, taken in zip(pages, milliseconds(address, *pages.values(), times=times), strict=True):
            print(f"{name:<36}{taken:8.2f} ms {taken / empty:8.1f} times the empty desk's")
    print(f"{total:,} alerts in {cases:,} cases take {size / 1e6:,.0f} MB.")
    print(f"Intake: {statistics.harmonic_mean(rates):,.0f} alerts a second; slowest round {min(rates):,.0f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alerts", type=int, default=1_000_000)
    total = parser.parse_args().alerts
    with running_servers() as servers, tempfile.TemporaryDirectory() as folder:
        os.environ.update(
            servers.env, FRAUDLINE_NAMESPACE=f"bench-{uuid.uuid4().hex[:8]}", FRAUDLINE_PARTITIONS="4"
        )
        settings, path = Settings(), Path(folder, "desk.sqlite")
        topics = [settings.topic(topic) for topic in ensure_topics(settings)]
        command = [sys.executable, "-m", "fraudline", "review", "--port", "0", "--database", path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as desk:
            try:
                measure(settings, desk.stdout.readline().split()[-1], path, total, ROUND[servers.real])
            finally:
                desk.terminate()
                if servers.real:
                    client = admin(settings)
                    for deletion in client.delete_topics(topics).values():
                        deletion.result()


if __name__ == "__main__":
    main()
