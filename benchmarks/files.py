"""The commands that read a file, on made-up full-width rows, beside pandas and plain XGBoost."""

import sys
from collections import defaultdict

import numpy as np

from benchmarks.running import FRAUDLINE, environment, namespace, spread, table, timed, worker
from stream.state.namespace import Namespace
from training.synth.files import synthesize

READ = "import sys, pandas; rows = pandas.read_csv(sys.argv[1])"
PAPER = f"""{READ}.merge(pandas.read_csv(sys.argv[2]), how="left", on="TransactionID")
import xgboost
for name in rows.select_dtypes(exclude="number"):
    rows[name] = rows[name].factorize()[0]
rows = rows[: len(rows) * 4 // 5]
model = xgboost.XGBClassifier(n_estimators=500, max_depth=12, learning_rate=0.02, subsample=0.8)
model.fit(rows.drop(columns=["isFraud", "TransactionID"]), rows["isFraud"])
"""


def streamed(folder, data, bundle, rows, runs):
    """Adds a turn of the commands that read a file in a stream, and returns a line on what they left."""
    runs["`score`"].append(
        timed([*FRAUDLINE, "score", data, "--bundle", bundle, "--out", folder / "out.csv"])
    )
    with namespace() as settings:
        redis = Namespace(settings).redis
        before = redis.info()["used_memory"]
        runs["`backfill`"].append(
            timed([*FRAUDLINE, "backfill", data, "--bundle", bundle], environment(settings))
        )
        stored = redis.info()["used_memory"] - before
    with namespace() as settings, worker(settings, bundle) as running:
        running.says("Assigned")
        cpu = running.cpu()
        runs["`replay`"].append(timed([*FRAUDLINE, "replay", data], environment(settings)))
        cpu = running.cpu() - cpu
    return (
        f"\nThe worker spent {1e6 * cpu / rows:.1f} CPU µs a row on that replay, "
        f"and the backfill left {stored / rows:.0f} bytes a transaction in Redis."
    )


def show(rows, runs, peers, title):
    """`runs` holds each command's costs in every turn, and `peers` those that it is held against."""
    lines = []
    for name, own in runs.items():
        (seconds, cpu, peak), peer = np.median(own, axis=0), np.median(peers[name], axis=0)
        figures = (
            f"{1e6 * cpu / rows:.1f}",
            f"{peak:,.0f}",
            f"{seconds / peer[0]:.2f}",
            f"{peak / peer[2]:.2f}",
        )
        lines.append([name, spread([run[0] for run in own]), *figures])
    table(title, ["Command", "Seconds", "CPU µs a row", "Peak MB", "Time ratio", "Memory ratio"], lines)


def compare(folder, rows, repeats):
    data, bundle, python = folder / "rows", folder / "bundle", [sys.executable, "-c"]
    transactions, identities = synthesize(rows, data)
    runs = defaultdict(list)
    fitted = runs["pandas and XGBoost"] = [timed([*python, PAPER, transactions, identities])]
    runs["`train`"].append(timed([*FRAUDLINE, "train", data, "--out", bundle]))
    for _ in range(repeats):
        runs["`pandas.read_csv`"].append(timed([*python, READ, transactions]))
        runs["`explore`"].append(timed([*FRAUDLINE, "explore", data, "--out", folder / "explore.html"]))
        remark = streamed(folder, data, bundle, rows, runs)
    peers = dict.fromkeys(runs, runs["`pandas.read_csv`"]) | {"pandas and XGBoost": fitted, "`train`": fitted}
    show(rows, runs, peers, f"{rows:,} rows: `train` against XGBoost, the rest against `read_csv`")
    print(remark)


def scale(folder, rows):
    bundle, runs = folder / "small-bundle", {}
    timed([*FRAUDLINE, "train", synthesize(20_000, folder / "small")[0].parent, "--out", bundle])
    for size in rows, 10 * rows:
        data, runs[size] = synthesize(size, folder / "rows")[0].parent, defaultdict(list)
        remark = streamed(folder, data, bundle, size, runs[size])
        show(size, runs[size], runs[rows], f"{size:,} rows, against {rows:,}")
        print(remark, flush=True)
