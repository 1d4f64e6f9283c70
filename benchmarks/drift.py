"""What drift tracking costs a worker, in CPU time: python -m benchmarks.drift"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from features.observed import Values
from features.profile import load_profile
from ingest.files.transactions import TransactionFile
from scoring.backtest import Backtest
from scoring.decision import Decisions
from scoring.scorer import Scored, Scorer
from stream.embedded.servers import RedisServer
from stream.settings import Settings
from stream.state.namespace import Namespace
from stream.worker.drift import DriftWatch
from training.recipe import Recipe
from training.synth.files import synthesize
from training.train import train

RATES = {2000: 24_000, 256: 24_000, 16: 12_000, 1: 2300}
"""About how many transactions a busy worker scores in a second, by batch size."""


def one_second(watch: DriftWatch, scored: Scored, size: int, rate: int) -> float:
    """The CPU seconds of a second's batches, and of the flush that follows them."""
    numbers, codes = scored.values.numbers, scored.values.codes
    scores, actions = scored.decisions.scores, scored.decisions.actions
    parts = (slice(start, start + size) for start in range(0, rate, size))
    batches = [
        replace(
            scored, values=Values(numbers[at], codes[at]), decisions=Decisions(scores[at], actions[at], {})
        )
        for at in parts
    ]
    began = time.process_time()
    for batch in batches:
        watch.add(batch)
    watch.flush()
    return time.process_time() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, RedisServer(Path(scratch)) as server:
        file = TransactionFile(synthesize(24_000, Path(scratch) / "rows")[0].parent, load_profile())
        recipe = Recipe(trees=20)
        scorer = Scorer(train(file, recipe, lambda *_: None).bundle)
        (chunk,) = file.chunks(scorer.schema, file.count)
        scored = scorer.score(Backtest(scorer.catalog, recipe.feed).observe(chunk.rows, chunk.is_fraud))
        watch = DriftWatch(scorer, Namespace(Settings(redis=server.url)))
        print(f"{len(scorer.manifest.columns)} columns\nbatch  a second  µs each  of a core")
        for size, rate in RATES.items():
            cost = statistics.median(one_second(watch, scored, size, rate) for _ in range(15))
            print(f"{size:5}  {rate:8,}  {cost / rate * 1e6:7.2f}  {cost:9.2%}")


if __name__ == "__main__":
    main()
