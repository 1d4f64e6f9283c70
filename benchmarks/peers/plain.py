"""The job as a good engineer would write it with common tools, for the peers to call.

It has the same model and features as the worker, and borrows its compiled history and encoders, which
favours the peers. It leaves out validation, revisions and the check against other writers.
"""

import os
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
import redis
import xgboost

from benchmarks.peers.sorted_sets import SortedSets
from features.families.family import Past
from features.families.frauds import ConfirmedFraud, ConfirmedFrauds, pack_links
from features.families.history import History
from features.families.signals import Signals
from features.labels import Report, intervals
from features.observed import Observed
from features.rows import Rows, Tokens
from ingest.conversions import conversion
from scoring.bundle import MODEL, load_bundle
from scoring.scorer import Scorer

KEEP = 200 * 86400


def topic(name):
    return os.environ.get(f"FRAUDLINE_{name.upper()}_TOPIC") or f"{os.environ['FRAUDLINE_NAMESPACE']}.{name}"


class Plain:
    def __init__(self):
        bundle = load_bundle(Path(os.environ["BUNDLE"]))
        self.scorer, self.manifest = Scorer(bundle), bundle.manifest
        self.booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(bundle.files[MODEL]))
        self.redis = redis.Redis.from_url(os.environ["FRAUDLINE_REDIS"])
        self.prefix = os.environ["FRAUDLINE_NAMESPACE"]
        self.known = ConfirmedFrauds(self.scorer.profile)
        if self.scorer.profile.signals:
            self.scorer.catalog.family(Signals).advance = SortedSets(
                self.scorer.profile, self.redis, self.prefix
            ).advance

    def remember(self, kind, documents):
        """Stores identities or labels until their transaction comes."""
        with self.redis.pipeline(transaction=False) as pipe:
            for document in documents:
                pipe.set(
                    f"{self.prefix}:{kind}:{document[self.scorer.profile.id]}",
                    orjson.dumps(document),
                    ex=KEEP,
                )
            pipe.execute()

    def score(self, documents):
        """Yields (topic, key, value) for every score and alert."""
        catalog, prefix = self.scorer.catalog, self.prefix
        ids = [str(document[self.scorer.profile.id]) for document in documents]
        with self.redis.pipeline(transaction=False) as pipe:
            for kind in ("identities", "labels"):
                pipe.mget([f"{prefix}:{kind}:{id_}" for id_ in ids])
            identities, labels = pipe.execute()
        for document, identity in zip(documents, identities, strict=True):
            if identity:
                document.update(orjson.loads(identity))
        rows = self._rows(ids, documents)
        keys = catalog.keys.of(rows)
        links, clock = pack_links(keys), self.scorer.profile.clock
        self.known.add(
            ConfirmedFraud(
                id_,
                time,
                amount,
                own,
                intervals([Report(True, clock.read(orjson.loads(label)["reported_at"]))], time),
            )
            for id_, time, amount, own, label in zip(ids, rows.time, rows.amount, links, labels, strict=True)
            if label
        )
        distinct = np.unique(keys[:, : len(self.scorer.profile.history_keys)]).tolist()
        names, past = [f"{prefix}:h:{key}" for key in distinct], Past(self.known)
        states = past.states[History.name]
        states.update(zip(distinct, (state or b"" for state in self.redis.mget(names)), strict=True))
        observed = catalog.advance(Observed(rows, keys), past)
        matrix = self.scorer.encoder.encode(catalog.read(observed))
        scores = self.manifest.calibration.probability(
            self.booster.inplace_predict(matrix, predict_type="margin")
        )
        flagged = scores >= self.manifest.policy.thresholds(rows.amount)
        with self.redis.pipeline(transaction=False) as pipe:
            for name, state in zip(names, states.values(), strict=True):
                pipe.set(name, state, ex=KEEP)
            for id_, own in zip(ids, links, strict=True):
                pipe.set(f"{prefix}:t:{id_}", own, ex=KEEP)
            pipe.execute()
        for id_, score, flag in zip(ids, scores.tolist(), flagged.tolist(), strict=True):
            yield "scores", id_, orjson.dumps({"id": id_, "score": score, "flagged": flag})
        if flagged.any():
            weights = self.booster.predict(
                xgboost.DMatrix(matrix[flagged]), pred_contribs=True, approx_contribs=True
            )
            for row, own in zip(np.flatnonzero(flagged), weights[:, :-1], strict=True):
                top = np.argsort(-own)[:5]
                reasons = [
                    (self.manifest.features[at].name, float(matrix[row, at]), float(own[at])) for at in top
                ]
                yield (
                    "alerts",
                    ids[row],
                    orjson.dumps({"id": ids[row], "score": float(scores[row]), "reasons": reasons}),
                )

    def _rows(self, ids, documents):
        profile, schema, vocabulary = self.scorer.profile, self.scorer.schema, {}
        fields = list(map(schema.field, schema.texts))
        tokens = [
            Tokens(vocabulary, conversion(profile, profile.clock, schema, name)) for name in schema.texts
        ]
        time = np.array([profile.clock.read(document[profile.time]) for document in documents])
        amount = np.array([document[profile.amount] for document in documents], np.float64)
        if len(documents) == 1:  # A frame of one row would cost more than all the rest.
            (get,) = (document.get for document in documents)
            numbers = np.array([list(map(get, schema.numbers))], np.float32)
            codes = np.array([[own[get(name)] for name, own in zip(fields, tokens, strict=True)]], np.int64)
            return Rows(schema, ids, time, amount, numbers, codes, vocabulary)
        frame = pd.DataFrame.from_records(documents, columns=[*schema.numbers, *fields])
        codes = np.empty((len(frame), len(fields)), np.int64)
        for at, name in enumerate(fields):
            places, values = pd.factorize(frame[name])
            codes[:, at] = np.array([*(tokens[at][value] for value in values), 0])[places]
        numbers = np.array(frame[list(schema.numbers)].to_numpy(np.float32), order="C")
        return Rows(schema, ids, time, amount, numbers, codes, vocabulary)
