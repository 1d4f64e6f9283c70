"""Checks a namespace's servers, model, workers and messages. It changes nothing."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END

from features.clock import describe_span
from features.errors import Failure
from features.keys import Keys
from features.profile import column_of
from ingest.messages.decoder import Decoder
from ingest.messages.fields import Rejected
from scoring.bundle import Bundle, Manifest, load_bundle
from scoring.filling import describe_unfilled
from scoring.scorer import Scorer
from stream.archive.follower import lag_of
from stream.archive.opening import archive_of
from stream.clients import kafka
from stream.clients.redis import connect, log_in
from stream.clients.registry import open_registry
from stream.clients.topics import CHECKED, Configs, check_configs, read_configs, retention
from stream.errors import OUTAGES, describe_outage
from stream.settings import INPUTS, TOPICS, Settings, Topic
from stream.state.checkpoint import Checkpoint
from stream.state.models import Models
from stream.state.namespace import OLDER_FORMATS, Namespace
from stream.state.rules import Rules, under
from stream.tools.dead_letters import check

_PATIENCE = 4.0
_SAMPLE = 50
"""Messages from the end of each partition."""
_LATE_SECONDS = 60
_NEARLY_FULL = 0.9
_WHEN_AWAY = {
    "kafka": "Check that it runs at that address. If it needs TLS or SASL, set FRAUDLINE_KAFKA_CONFIG.",
    "registry": "Check FRAUDLINE_REGISTRY, and the login and TLS settings in FRAUDLINE_REGISTRY_CONFIG.",
    "redis": "Check that it runs at FRAUDLINE_REDIS. If it needs TLS, write rediss://.",
}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem", "skipped"]
    text: str
    """For a warning or a problem, it ends with the cure."""


Findings = Iterator[Finding]


class Doctor:
    """Each check keeps what later ones need. Without that they are skipped, so no wait comes twice."""

    def __init__(self, settings: Settings, bundle: Path | None) -> None:
        self._settings, self._bundle = settings, bundle
        self._partitions: dict[Topic, int] | None = None
        self._namespace: Namespace | None = None
        self._checkpoint: Checkpoint | None = None
        self._manifest: Manifest | None = None
        self._configs: Configs = {}
        self._running = False

    def examine(self) -> Iterator[tuple[str, Finding]]:
        checks: dict[str, Callable[[], Findings]] = {
            "kafka": self._kafka,
            "redis": self._redis,
            "state": self._state,
            "bundle": self._model,
            "workers": self._workers,
            "lag": self._lag,
            "messages": self._messages,
            "archive": self._archive,
        }
        for name, look in checks.items():
            try:
                findings = list(look())
            except OUTAGES as error:
                service, text = describe_outage(error)
                findings = [Finding("problem", f"{text.rstrip('.')}. {_WHEN_AWAY[service]}")]
            except Failure as error:
                findings = [Finding("problem", str(error))]
            for finding in findings or [Finding("skipped", "It needs something that is missing above.")]:
                yield name, finding

    def _kafka(self) -> Findings:
        admin, cluster = kafka.reach(self._settings, _PATIENCE)
        names = {topic: self._settings.topic(topic) for topic in TOPICS}
        found = {topic: cluster.topics[name] for topic, name in names.items() if name in cluster.topics}
        self._partitions = {topic: len(found[topic].partitions) for topic in INPUTS if topic in found}
        brokers = ", ".join(f"{broker.host}:{broker.port}" for broker in cluster.brokers.values())
        yield Finding("ok", f"Brokers: {brokers}. {len(found)} of {len(names)} topics are there.")
        if missing := [name for topic, name in names.items() if topic not in found]:
            cure = "A worker creates topics if it may. Else create them, and grant Describe on them."
            yield Finding("warning", f"Missing: {', '.join(missing)}. {cure}")
        for topic in found.values():
            if any(partition.leader < 0 for partition in topic.partitions.values()):
                yield Finding("problem", f"A partition of {topic.topic} has no leader. Start its brokers.")
            elif len(cluster.brokers) > 1 and any(len(p.isrs) < 2 for p in topic.partitions.values()):
                cure = "Raise its replication factor, or bring its replicas back."
                yield Finding("warning", f"A partition of {topic.topic} has one copy. {cure}")
        self._configs = read_configs(admin, self._settings, found)
        check_configs(self._settings, self._configs)
        if hidden := [names[topic] for topic in CHECKED if topic in found and topic not in self._configs]:
            cure = "Grant DescribeConfigs on them."
            yield Finding("warning", f"Cannot check the cleanup.policy of {', '.join(hidden)}. {cure}")

    def _redis(self) -> Findings:
        log_in(client := connect(self._settings.redis, _PATIENCE))
        self._namespace, info = Namespace(self._settings), client.info()
        limit = f"of {info['maxmemory_human']}" if info.get("maxmemory") else "with no limit"
        yield Finding("ok", f"Version {info['redis_version']}, using {info['used_memory_human']} {limit}.")
        if info.get("role") != "master":
            yield Finding("problem", "It is a replica. Give the primary's address, or the Sentinels'.")
        if info.get("maxmemory") and (share := info["used_memory"] / info["maxmemory"]) > _NEARLY_FULL:
            text = f"It is {share:.0%} full, and workers wait while it is full. Raise maxmemory."
            yield Finding("problem" if share >= 1 else "warning", text)
        if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
            yield Finding("problem", "It cannot write to its disk. Free some room, and see its log.")
        if info.get("aof_enabled"):
            yield Finding("ok", "Persistence: the append-only file is on.")
        else:
            yield Finding(
                "warning",
                "Persistence: a restart loses all since the latest snapshot, if any. Kafka cannot give back "
                "backfills or expired messages. Set appendonly yes.",
            )
        if (policy := info.get("maxmemory_policy")) is None:
            cure = "Make sure that maxmemory-policy is noeviction."
            yield Finding("warning", f"Eviction policy: the server does not report it. {cure}")
        elif policy == "noeviction":
            yield Finding("ok", "Eviction policy: noeviction.")
        else:
            cure = "Set maxmemory-policy to noeviction."
            yield Finding("warning", f"Eviction policy: {policy} would drop history under a limit. {cure}")

    def _state(self) -> Findings:
        if self._namespace:
            checkpoint = self._checkpoint = self._namespace.checkpoint()
            if checkpoint.text("format") in OLDER_FORMATS:
                cure = "Run `fraudline migrate`, or start a worker."
                yield Finding("warning", f"The state has an earlier format. {cure}")
            if evicted := checkpoint.count("evicted"):
                yield Finding(
                    "problem", f"Redis has evicted {evicted:,} keys. `fraudline serve` gives the cure."
                )
            if scored := checkpoint.count("scored"):
                built = f"format {checkpoint.text('format')}, fingerprint {checkpoint.text('fingerprint')}"
                yield Finding("ok", f"{scored:,} transactions so far; {built}.")
            else:
                cure = "Load past transactions with `fraudline backfill`."
                yield Finding("warning", f"History is empty, so every client looks new. {cure}")

    def _model(self) -> Findings:
        namespace = self._namespace if self._checkpoint else None
        if self._bundle:
            self._manifest = load_bundle(self._bundle).manifest
        elif namespace and not (manifest := Models(namespace).served_manifest()):
            yield Finding("warning", "The namespace has no model. Give --bundle, or push and promote one.")
        elif namespace:
            self._manifest = manifest
        if self._manifest:
            if namespace:
                namespace.check_fits(self._manifest.profile)
            fits = ", and fits the state" if namespace else ""
            name = (
                "Model" if self._manifest.has_model else "There is no model, so rules alone decide. Profile"
            )
            yield Finding("ok", f"{name} {self._manifest.id} is whole{fits}.")
            if namespace and (standing := Rules(namespace).standing()):
                rules = under(Scorer(self._loaded(namespace, self._manifest)), standing[-1]).rule_set
                yield Finding("ok", f"Rule set {rules.id or '(empty)'} is in force, and fits.")
            if self._checkpoint and (now := self._checkpoint.time):
                unfilled = describe_unfilled(self._manifest.profile, self._checkpoint.tracking, now)
                yield from [Finding("warning", unfilled)] if unfilled else []
            horizon = self._manifest.profile.horizon_seconds
            for topic in INPUTS:
                if (kept := retention(self._configs.get(topic, {}))) < horizon:
                    cure = f"A retrain sees no more. Raise its retention.ms to {describe_span(horizon)}."
                    yield Finding(
                        "warning", f"{self._settings.topic(topic)} keeps {describe_span(kept)}. {cure}"
                    )

    def _loaded(self, namespace: Namespace, manifest: Manifest) -> Bundle:
        return load_bundle(self._bundle) if self._bundle else Models(namespace).bundle(manifest.id)

    def _workers(self) -> Findings:
        if not (self._namespace and self._checkpoint):
            return
        if not (workers := self._namespace.workers()):
            yield Finding("warning", "No worker is running. Start one with `fraudline serve`.")
        self._running = bool(workers)
        for w in workers:
            yield Finding("ok", f"{w.name} serves {w.model} on {w.partitions} partitions; {w.url}/readyz")
        held, total = sum(worker.partitions for worker in workers), sum((self._partitions or {}).values())
        if workers and held < total:
            cure = "If this lasts past a rebalance, see their logs."
            yield Finding("warning", f"They hold {held} of {total} partitions. {cure}")

    def _lag(self) -> Findings:
        if not (self._partitions and self._checkpoint):
            return
        with closing(kafka.reader(self._settings)) as reader:
            which = kafka.partitions(reader, map(self._settings.topic, self._partitions))
            moments = OFFSET_BEGINNING, int(time.time() - _LATE_SECONDS) * 1000, OFFSET_END
            lows, lately, highs = (kafka.offsets_at(reader, which, moment) for moment in moments)
        stored = {partition: self._checkpoint.offset(partition) for partition in which}
        applied = {p: lows[p] if offset is None else offset for p, offset in stored.items()}
        if lost := sorted({p[0] for p in which if not lows[p] <= applied[p] <= highs[p]}):
            raise Failure(
                f"Kafka no longer has the place that workers had reached in {', '.join(lost)}. Backfill the "
                "gap from your files, then run `fraudline serve --accept-loss` once."
            )
        text = f"{sum(highs[p] - applied[p] for p in which):,} messages are waiting"
        if not any(applied[p] < lately[p] for p in which):
            yield Finding("ok", f"{text}.")
        else:
            cure = "See the workers' /readyz, or add workers." if self._running else "Start a worker."
            yield Finding("problem", f"{text}, some for over {_LATE_SECONDS} s. {cure}")

    def _messages(self) -> Findings:
        if not (self._partitions and self._manifest):
            return
        decoder = Decoder(self._manifest.profile, self._manifest.schema, open_registry(self._settings))
        for topic in self._partitions:
            values, name = self._latest(topic), self._settings.topic(topic)
            if topic == "transactions" and (absent := _absent_from_client(self._manifest, decoder, values)):
                cure = "Check how the producer spells it."
                yield Finding(
                    "problem", f"No recent transaction has {absent}, so clients are mistaken. {cure}"
                )
            rejects = [found for found in check(decoder, topic, values) if type(found) is Rejected]
            if not rejects:
                yield Finding(
                    "ok", f"The latest {len(values):,} in {name} decode." if values else f"{name} is empty."
                )
                continue
            cause = Counter(reject.cause for reject in rejects).most_common(1)[0][0]
            reason = next(reject.reason for reject in rejects if reject.cause == cause)
            yield Finding(
                "problem" if 2 * len(rejects) >= len(values) else "warning",
                f"{len(rejects):,} of the latest {len(values):,} in {name} do not decode, mostly {cause}: "
                f"{reason} Mend the producer or the profile, and see `fraudline dead-letters`.",
            )

    def _archive(self) -> Findings:
        if not (archive := archive_of(self._settings)):
            yield Finding("ok", "None is kept here. `fraudline archive` keeps one in FRAUDLINE_ARCHIVE.")
            return
        if not archive.owner():
            yield Finding("warning", f"There is none at {archive.address} yet. Start `fraudline archive`.")
            return
        if self._partitions:
            waiting, is_late = lag_of(self._settings, archive, _LATE_SECONDS)
            kept = sum(archive["transactions"].rows_by_day().values())
            text = f"{kept:,} transactions are in {archive.address}, and {waiting:,} messages are waiting"
            cure = "Start `fraudline archive`, or see its log."
            yield (
                Finding("problem", f"{text}, some for over {_LATE_SECONDS} s. {cure}")
                if is_late
                else Finding("ok", f"{text}.")
            )
        if gaps := archive.notes("gap"):
            cure = "Backfill their days from your files. The table `notes` has their offsets."
            yield Finding(
                "warning", f"Kafka dropped messages before they were archived, {len(gaps):,} times. {cure}"
            )

    def _latest(self, topic: Topic) -> list[bytes | None]:
        with closing(kafka.reader(self._settings)) as reader:
            which = kafka.partitions(reader, [self._settings.topic(topic)])
            lows, highs = (kafka.offsets_at(reader, which, end) for end in (OFFSET_BEGINNING, OFFSET_END))
            spans = {p: (max(lows[p], highs[p] - _SAMPLE), highs[p]) for p in which}
            return [
                message.value()
                for batch in kafka.read_spans(reader, spans)
                for message in batch
                if not kafka.follows_a_delete(message)
            ]


def _absent_from_client(manifest: Manifest, decoder: Decoder, values: list[bytes | None]) -> str:
    """A misspelt field is no reject: it reads as missing."""
    profile = manifest.profile
    rows, keys = decoder.transactions(values).rows, Keys(profile)
    if len(rows) < _SAMPLE:
        return ""
    present = {part for fields in keys.fields(rows) for part in fields}
    absent = (column_of(part) for part in profile.client if part not in present)
    return " or ".join(column for column in absent if column in manifest.columns)
