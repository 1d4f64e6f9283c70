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


def streamed(folder, data, bundle, rows):
    """The costs of the commands that read a file in a stream, and a line on what they left behind."""
    costs = {
        "`score`": timed([*FRAUDLINE, "score", data, "--bundle", bundle, "--out", folder / "scores.csv"])
    }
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
    return costs, (
        f"\nThe worker spent {1e6 * cpu / rows:.1f} CPU µs a row on that replay, "
        f"and the backfill left {stored / rows:.0f} bytes a transaction in Redis."
    )


def show(rows, costs, peers, title):
    lines = [
        [
            name,
            f"{seconds:.1f}",
            f"{1e6 * cpu / rows:.1f}",
            f"{peak:,.0f}",
            f"{seconds / peers[name][0]:.2f}",
            f"{peak / peers[name][2]:.2f}",
        ]
        for name, (seconds, cpu, peak) in costs.items()
    ]
    table(title, ["Command", "Seconds", "CPU µs a row", "Peak MB", "Time ratio", "Memory ratio"], lines)


def compare(folder, rows):
    data, bundle, python = folder / "rows", folder / "bundle", [sys.executable, "-c"]
    transactions, identities = synthesize(rows, data)
    read, paper = timed([*python, READ, transactions]), timed([*python, PAPER, transactions, identities])
    costs = {"`pandas.read_csv`": read, "pandas and XGBoost": paper}
    costs["`train`"] = timed([*FRAUDLINE, "train", data, "--out", bundle])
    costs["`explore`"] = timed([*FRAUDLINE, "explore", data, "--out", folder / "explore.html"])
    more, remark = streamed(folder, data, bundle, rows)
    peers = dict.fromkeys(costs | more, read) | dict.fromkeys(["pandas and XGBoost", "`train`"], paper)
    show(rows, costs | more, peers, f"{rows:,} rows: `train` against XGBoost, the rest against `read_csv`")
    print(remark)


def scale(folder, rows):
    bundle, costs = folder / "small-bundle", {}
    timed([*FRAUDLINE, "train", synthesize(20_000, folder / "small")[0].parent, "--out", bundle])
    for size in rows, 10 * rows:
        data = synthesize(size, folder / "rows")[0].parent
        costs[size], remark = streamed(folder, data, bundle, size)
        show(size, costs[size], costs[rows], f"{size:,} rows, against {rows:,}")
        print(remark, flush=True)
