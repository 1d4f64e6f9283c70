"""Runs the benchmarks on Apache Kafka and Redis, and prints Markdown tables. See docs/results.md."""

import argparse
import os
import tempfile
from functools import cache
from pathlib import Path

from benchmarks import archive, backlog, checkout, files, formats, latency, signals, soak, workload
from benchmarks.running import FRAUDLINE, timed
from tests.servers.choice import NO_REAL_KAFKA, running_servers

USUAL = ["backlog", "paper", "shapes", "latency", "start", "signals", "api", "rules", "archive", "formats"]
LONG = ["order", "lookups", "files", "scale", "soak"]

parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"by default {', '.join(USUAL)}; also {', '.join(LONG)}")
parser.add_argument("--events", type=int, default=200_000, help="in a backlog")
parser.add_argument("--rows", type=int, default=590_540, help="in a file; `scale` takes ten times as many")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--keep", type=Path, help="a folder in which the models stay between runs")
options = parser.parse_args()
if unknown := {*options.parts} - {*USUAL, *LONG}:
    parser.error(f"there is no part {', '.join(unknown)}")

with running_servers() as servers, tempfile.TemporaryDirectory(prefix="fraudline-") as temporary:
    if not servers.real:
        raise SystemExit(f"{NO_REAL_KAFKA}.")
    os.environ.update(servers.env)
    folder, rows, count, repeats = Path(temporary), cache(workload.real_rows), options.events, options.repeats

    def bundle(*preset):
        path = (options.keep or folder) / (preset[-1] if preset else "default")
        if not path.exists():
            timed(
                [*FRAUDLINE, "train", workload.wide(), "--legitimate-weight", "19.5", "--out", path, *preset]
            )
        return path

    parts = {
        "backlog": lambda: backlog.compare(rows(), "default", bundle(), count, repeats),
        "paper": lambda: backlog.compare(rows(), "paper's", bundle("--preset", "paper"), count, repeats),
        "shapes": lambda: backlog.shapes(rows(), bundle(), count, repeats),
        "latency": lambda: latency.compare(rows(), bundle(), repeats),
        "start": lambda: latency.start_and_idle(bundle(), repeats),
        "signals": lambda: signals.speed(options.keep or folder, repeats),
        "api": lambda: checkout.api(options.keep or folder, repeats),
        "rules": lambda: checkout.rules(rows(), bundle(), count, repeats),
        "archive": lambda: archive.following(rows(), bundle(), options.keep or folder, count),
        "formats": lambda: formats.compare(rows(), bundle(), count // 10, repeats),
        "lookups": lambda: archive.lookups(folder),
        "order": lambda: signals.order(options.keep or folder),
        "files": lambda: files.compare(folder, options.rows, repeats),
        "scale": lambda: files.scale(folder, options.rows),
        "soak": lambda: soak.run(rows(), bundle(), 3_000_000),
    }
    for part in options.parts or USUAL:
        parts[part]()
