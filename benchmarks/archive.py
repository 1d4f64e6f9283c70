"""What the archive costs beside a worker, and how a search grows with it."""

import tempfile
import time
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import signals, workload
from benchmarks.running import FRAUDLINE, environment, namespace, table, timed, worker
from features.clock import DAY
from features.profile import load_profile
from ingest.archive import layout
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.upkeep import tidy

_A_DAY = 50_000


def following(rows, bundle, folder, count):
    shop = pd.read_csv(signals.attacks())
    traffic = [
        ("IEEE-CIS", count, workload.events(rows, count, "dense"), bundle),
        ("IEEE-CIS", 3 * count, workload.events(rows, 3 * count, "dense"), bundle),
        ("Its sample, with few a day", count // 4, workload.events(rows, count // 4), bundle),
        ("attacks", len(shop), signals.events(shop), signals.bundles(folder)[0]),
    ]
    lines = [[name, f"{size:,}", *_costs(size, events, model)] for name, size, events, model in traffic]
    header = ["Traffic", "Transactions", "Worker's CPU µs", "Archive's", "Its peak MB", "Bytes a transaction"]
    table("Archiving a backlog with its decisions", header, lines)


def _costs(count, events, bundle):
    """Neither side pays for its start."""
    with namespace() as settings, tempfile.TemporaryDirectory() as folder:
        workload.fill(settings, events)
        with worker(settings, bundle) as running:
            running.says("Assigned")
            began = running.cpu()
            running.wait(lambda: running.scored() >= count, "every score")
            scoring = running.cpu() - began
        command = [*FRAUDLINE, "archive", "--once"], environment(settings, FRAUDLINE_ARCHIVE=folder)
        (_, cpu, peak), (_, start, _) = timed(*command), timed(*command)
        kept = Archive(Address(folder))
        assert sum(kept["transactions"].rows_by_day().values()) == count
        size = sum(file["size_bytes"] for name in layout.TABLES for file in kept[name].files())
    return [
        f"{1e6 * scoring / count:.1f}",
        f"{1e6 * (cpu - start) / count:.1f}",
        f"{peak:.0f}",
        size // count,
    ]


def lookups(folder):
    """Made-up rows of 25 columns, on which each client pays ten times within a million."""
    chance, archive, lines = np.random.default_rng(0), Archive(Address(str(folder / "archive"))), []
    archive.claim("bench", load_profile())
    for day in range(10_000_000 // _A_DAY):
        numbers = np.arange(day * _A_DAY, (day + 1) * _A_DAY)
        own = {
            layout.DAY_OF: np.full(_A_DAY, day),
            layout.KEY: layout.events_of(numbers),
            layout.CLIENT: layout.events_of(numbers // 1_000_000, numbers % 100_000),
            layout.TIME: numbers * DAY / _A_DAY,
        }
        columns = {f"C{at}": chance.integers(0, 1000, _A_DAY) / 10 for at in range(25)}
        archive["transactions"].append(pa.table(own | columns))
        tidy(archive)
        if (size := numbers[-1] + 1) in (1_000_000, 10_000_000):
            wanted = chance.integers(0, size, 15)
            ids, clients = layout.events_of(wanted), layout.events_of(wanted // 1_000_000, wanted % 100_000)
            times = _search(archive, layout.KEY, ids, 1), _search(archive, layout.CLIENT, clients, 10)
            lines.append([f"{size:,}", *times])
    table("Searching an archive that was just opened, in ms", ["Rows", "One id", "One client"], lines)


def _search(archive, column, hashes, expected):
    seconds = []
    for own in hashes.tolist():
        began = time.perf_counter()
        assert len(Archive(archive.address).rows_with(column, [own])) == expected
        seconds.append(time.perf_counter() - began)
    return f"{1000 * median(seconds):.0f}"
