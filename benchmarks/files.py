"""The commands that read a file, on made-up full-width rows, beside pandas and plain XGBoost."""

import sys

from benchmarks.running import FRAUDLINE, environment, namespace, table, timed, worker
from stream.clients.namespace import Namespace
from training.synth import synthesize

READ = "import sys, pandas; rows = pandas.read_csv(sys.argv[1])"
PAPER = f"""{READ}.merge(pandas.read_csv(sys.argv[2]), how="left", on="TransactionID")
import xgboost
for name in rows.select_dtypes(exclude="number"):
    rows[name] = rows[name].factorize()[0]
rows = rows[: len(rows) * 4 // 5]
model = xgboost.XGBClassifier(n_estimators=500, max_depth=12, learning_rate=0.02, subsample=0.8)
model.fit(rows.drop(columns=["isFraud", "TransactionID"]), rows["isFraud"])
"""


def compare(folder, rows, train=True):
    """`train` is the slow part. Without it, the bundle comes from a small file."""
    data, bundle, python = folder / f"rows-{rows}", folder / f"bundle-{rows}", [sys.executable, "-c"]
    transactions, identities = synthesize(rows, data)
    costs = {"`pandas.read_csv`": timed([*python, READ, transactions])}
    if train:
        costs["pandas and XGBoost, the paper's way"] = timed([*python, PAPER, transactions, identities])
        costs["`train`"] = timed([*FRAUDLINE, "train", data, "--out", bundle])
    else:
        timed([*FRAUDLINE, "train", synthesize(40_000, folder / "small")[0].parent, "--out", bundle])
    costs["`explore`"] = (
        timed([*FRAUDLINE, "explore", data, "--out", folder / "explore.html"]) if train else None
    )
    costs["`score`"] = timed([*FRAUDLINE, "score", data, "--bundle", bundle, "--out", folder / "scores.csv"])
    with namespace() as settings:
        redis = Namespace(settings).redis
        before = redis.info()["used_memory"]
        costs["`backfill`"] = timed([*FRAUDLINE, "backfill", data, "--bundle", bundle], environment(settings))
        stored = redis.info()["used_memory"] - before
    with namespace() as settings, worker(settings, bundle) as running:
        running.says("Assigned")
        cpu = running.cpu()
        costs["`replay`"] = timed([*FRAUDLINE, "replay", data], environment(settings))
        cpu = running.cpu() - cpu
    lines = []
    for name, cost in costs.items():
        if cost:
            base = costs["pandas and XGBoost, the paper's way" if name == "`train`" else "`pandas.read_csv`"]
            lines.append([name, f"{cost[0]:.1f}", f"{1e6 * cost[1] / rows:.1f}", f"{cost[2]:,.0f}"])
            lines[-1] += [f"{cost[0] / base[0]:.2f}", f"{cost[2] / base[2]:.2f}"]
    header = ["Command", "Seconds", "CPU µs a row", "Peak MB", "Times the peer's time", "Times its memory"]
    table(f"A file of {rows:,} rows", header, lines)
    print(f"\nThe worker spent {1e6 * cpu / rows:.1f} CPU µs a row on that replay.")
    print(f"The backfill left {stored / rows:.0f} bytes a transaction in Redis.")
