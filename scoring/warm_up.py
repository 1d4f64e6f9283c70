"""Readies a process for batches, so that its first is as quick as the rest."""

import gc

from features.families.frauds import KnownFrauds
from features.labels import Report
from features.rows import blank_rows
from scoring.outputs import Listed
from scoring.scorer import Scorer
from scoring.step import Events, State, Step


def rehearse(scorer: Scorer) -> None:
    """Loads the compiled loops, by scoring, labelling and explaining made-up transactions in memory."""
    rows, identities = blank_rows(scorer.schema, ["0", "1"]), blank_rows(scorer.profile.identity_schema, [])
    step = Step(scorer, Events(rows, identities, [("0", Report(fraud=True))]))
    histories = scorer.sources.history.unpack([b""] * len(step.history_keys))
    blocked = {int(step.keys[0, 0]): Listed("", "block", "", "")}
    step.run(State({}, histories, KnownFrauds(scorer.profile), blocked, lambda *_: []))


def settle_memory() -> None:
    """Call once all is loaded. It saves a sixth of a batch's time."""
    # A batch makes thousands of objects and no cycles, so collecting after every 700 is wasted.
    gc.freeze()
    gc.set_threshold(50_000)
    # Freeing one large block teaches glibc to keep a batch's buffers, instead of mapping them anew each time.
    bytes(30 << 20)
