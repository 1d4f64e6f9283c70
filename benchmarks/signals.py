"""What the drafted signals cost a worker on the `attacks` data, and what several workers do to them."""

import time
from contextlib import ExitStack
from statistics import median

import orjson
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks import backlog, workload
from benchmarks.running import FRAUDLINE, environment, namespace, spread, table, timed, worker
from ingest.drafting.profile import draft
from stream.clients import kafka
from stream.state.namespace import Namespace

TRAIN_UNTIL, BACKFILL_UNTIL, TEST_FROM = "2025-03-04", "2025-03-11", "2025-03-12"
RATE = 1000


def attacks():
    return workload.wide().with_name("attacks") / "transactions.csv.gz"


def bundles(folder):
    """With the drafted signals and derived columns, and without."""
    text = draft(attacks())
    for name, profile in (("signals", text), ("no-signals", text.partition("\n[derived]")[0])):
        if not (folder / name).exists():
            (toml := folder / f"{name}.toml").write_text(profile)
            timed(
                [
                    *FRAUDLINE,
                    "train",
                    attacks(),
                    "--profile",
                    toml,
                    "--train-until",
                    TRAIN_UNTIL,
                    "--out",
                    folder / name,
                ]
            )
    return folder / "signals", folder / "no-signals"


def events(frame):
    for row in frame.to_dict("records"):
        id_, label = row["payment_id"], None
        if row.pop("is_fraud"):
            reported = pd.Timestamp(row["created_at"]) + pd.Timedelta(days=7)
            label = orjson.dumps({"payment_id": id_, "is_fraud": 1, "reported_at": reported.isoformat()})
        fields = {name: value for name, value in row.items() if value == value}
        yield workload.Event(id_, fields.get("customer_id", id_).encode(), orjson.dumps(fields), None, label)


def speed(folder, repeats):
    frame, (signals, plain) = pd.read_csv(attacks()), bundles(folder)
    hot = frame.assign(merchant_id=frame.merchant_id.where(frame.index % 2 == 0, "hot"))
    with namespace() as usual, namespace() as skewed:
        workload.fill(usual, events(frame))
        workload.fill(skewed, events(hot))
        contenders = {
            "fraudline without signals": lambda: backlog.fraudline(usual, len(frame), plain),
            "fraudline with signals": lambda: backlog.fraudline(usual, len(frame), signals),
            "the same, half at one merchant": lambda: backlog.fraudline(skewed, len(frame), signals),
            "Quix Streams with sorted sets": lambda: backlog.peer("quix", usual, len(frame), signals),
        }
        turns = [{name: run() for name, run in contenders.items()} for _ in range(repeats)]
    lines = []
    for name in contenders:
        runs = [turn[name] for turn in turns]
        costs = spread([run.cpu for run in runs]), f"{median(run.redis for run in runs):.1f}"
        lines.append([name, spread([run.rate for run in runs], 0), *costs])
    table(
        f"Draining {len(frame):,} payments", ["Contender", "Events a second", "CPU µs", "Redis CPU µs"], lines
    )
    print(
        "\nCPU µs by stage, with signals:",
        {k: round(v, 1) for k, v in turns[-1]["fraudline with signals"].stages.items()},
    )


def order(folder):
    """The test days after a backfill, sent in each way, against the backtest."""
    frame, bundle = pd.read_csv(attacks()), bundles(folder)[0]
    later = frame[frame.created_at >= TEST_FROM]
    timed([*FRAUDLINE, "score", attacks(), "--bundle", bundle, "--out", folder / "scores.csv"])
    expected = pd.read_csv(folder / "scores.csv", index_col=0).score[later.payment_id]
    lines = [["`score`", "", f"{average_precision_score(later.is_fraud, expected):.4f}", ""]]
    for way, workers in (("`replay`", 2), ("live", 2), ("backlog", 1), ("backlog", 2)):
        scores = _streamed(later, bundle, way, workers)[later.payment_id]
        differing = (abs(scores - expected) > 1e-6).mean()
        lines.append(
            [way, workers, f"{average_precision_score(later.is_fraud, scores):.4f}", f"{differing:.2%}"]
        )
    table(
        f"{len(later):,} payments, live at {RATE:,} a second",
        ["Sent", "Workers", "AP", "Scores that differ"],
        lines,
    )


def _streamed(later, bundle, way, workers):
    with namespace() as settings, ExitStack() as running:
        env, space = environment(settings), Namespace(settings)
        timed([*FRAUDLINE, "backfill", attacks(), "--bundle", bundle, "--until", BACKFILL_UNTIL], env)
        if way == "backlog":
            workload.fill(settings, events(later))
        *_, last = (running.enter_context(worker(settings, bundle)) for _ in range(workers))
        if way != "backlog":
            last.wait(
                lambda: [bool(own.partitions) for own in space.workers()] == [True] * workers, "the workers"
            )
        if way == "`replay`":
            timed([*FRAUDLINE, "replay", attacks(), "--from", TEST_FROM], env)
        if way == "live":
            producer, traffic, began = kafka.producer(settings), list(events(later)), time.perf_counter()
            for number, event in enumerate(traffic):
                time.sleep(max(began + number / RATE - time.perf_counter(), 0))
                workload.send(producer, settings, event)
            producer.flush()
        last.wait(lambda: last.scored() >= len(later), "every score")
        outputs = [
            orjson.loads(message.value())
            for batch in kafka.read_topic(settings, "scores")
            for message in batch
        ]
        return pd.Series({output["id"]: output["score"] for output in outputs})
