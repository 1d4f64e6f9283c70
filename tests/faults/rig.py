"""One namespace on servers of the tests' own: its workers, a producer, and ways to watch them."""

import itertools
import random
import time
import uuid

from confluent_kafka import OFFSET_END, ConsumerGroupState, KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from scoring.bundle import load_bundle
from stream.clients import kafka
from stream.clients.sender import Sender
from stream.clients.topics import ensure_topics
from stream.embedded.servers import RedisServer
from stream.settings import INPUTS, Settings
from stream.state.namespace import Namespace
from tests import commands
from tests.faults.ledger import Ledger
from tests.stream.in_process import run
from tests.stream.running import page
from tests.waiting import wait_for

PATIENCE = 180


class Rig:
    """A `with` block starts its Redis, and ends that and every worker."""

    def __init__(self, broker, traffic, folder, seed=0):
        self.broker, self.traffic, self.folder, self.rng = broker, traffic, folder, random.Random(seed)
        # The log reaches the kernel before each reply, which is enough to outlive kill -9.
        self.server = RedisServer(folder / "redis", ["--appendonly", "yes", "--appendfsync", "no"])
        name = f"faults-{uuid.uuid4().hex[:8]}"
        self.env = {
            "FRAUDLINE_KAFKA": broker.address,
            "FRAUDLINE_REDIS": self.server.url,
            "FRAUDLINE_NAMESPACE": name,
            "OMP_NUM_THREADS": "1",
        }
        self.settings = Settings(kafka=broker.address, redis=self.server.url, namespace=name, partitions=4)
        self.namespace, self.admin = Namespace(self.settings), kafka.admin(self.settings)
        self.redis, self.sender = self.namespace.redis, Sender(self.settings, PATIENCE)
        ensure_topics(self.settings)
        self.ledger = Ledger(self.namespace, load_bundle(traffic.bundle).manifest.profile, traffic.expected)
        self._group = kafka.consumer(self.settings, **{"group.id": self.settings.group_id})
        self.inputs = kafka.partitions(self._group, map(self.settings.topic, INPUTS))
        self.workers, self._started, self._day = [], [], 1
        self.follow_promotions = False
        self.takeovers = []
        """Seconds that each killed or frozen worker's partitions took to move."""

    def __enter__(self):
        self.server.start()
        return self

    def __exit__(self, *_):
        for worker in self._started:
            worker.end()
        self.server.kill()
        self._group.close()
        self.ledger.reader.close()

    def logs(self):
        return "\n".join(f"--- {w.err}\n{w.err.read_text()[-2500:]}" for w in self._started[-4:])

    def spawn(self, *options):
        """A worker that is not expected to stay."""
        (folder := self.folder / f"worker-{len(self._started)}").mkdir()
        arguments = (
            "serve",
            *(() if self.follow_promotions else ("--bundle", self.traffic.bundle)),
            *options,
        )
        self._started.append(commands.Spawned(arguments, self.env, folder))
        return self._started[-1]

    def add_worker(self, *options):
        self.workers.append(self.spawn(*options))
        return self.workers[-1]

    def take_worker(self):
        """One at random, which is no longer expected to stay."""
        return self.workers.pop(self.rng.randrange(len(self.workers)))

    def stop_workers(self):
        while self.workers:
            (worker := self.take_worker()).terminate()
            assert worker.wait(PATIENCE) == 0

    def backfill(self, last_day):
        run(self.env, "backfill", self.traffic.folder, "--bundle", self.traffic.bundle, "--until", last_day)

    def next_stretch(self, days=5):
        self._day += days
        return self.traffic.stretch(self._day - days, days)

    def send(self, events, producer=None):
        """In bursts, so that workers see many batches. It does not wait for the broker."""
        producer, events = self.sender.producer if producer is None else producer, iter(events)
        while burst := list(itertools.islice(events, self.rng.randint(1, 200))):
            for event in burst:
                producer.produce(self.settings.topic(event.topic), event.value, event.key)
            time.sleep(0.005)

    def deliver(self, stretch):
        """Sends a stretch with no fault, and waits for its outputs."""
        self.ledger.note(stretch.rows)
        self.send(stretch.mixed(self.rng))
        self.settle()

    def wait(self, condition, what, seconds=PATIENCE):
        """Fails at once if a worker has stopped. A broker that is not back yet is waited for."""

        def holds():
            assert [worker.poll() for worker in self.workers] == [None] * len(self.workers), "a worker died"
            try:
                return condition()
            except KafkaException:
                # An admin client does not find the group's coordinator again after a restart.
                self.admin = kafka.admin(self.settings)

        return wait_for(holds, what, seconds)

    def members(self):
        """The group's members, or none while it is rebalancing."""
        (answer,) = self.admin.describe_consumer_groups([self.settings.group_id], request_timeout=2).values()
        group = answer.result()
        return {m.member_id for m in group.members} if group.state == ConsumerGroupState.STABLE else set()

    def ends(self):
        self.sender.confirm()
        return self.wait(lambda: kafka.offsets_at(self._group, self.inputs, OFFSET_END), "the topics' ends")

    def settle(self):
        """Returns when all that was sent is applied and committed, and every worker is ready."""
        ends = self.ends()

        def committed():
            commits = self._group.committed([TopicPartition(*partition) for partition in ends], timeout=5)
            return all(commit.offset >= ends[commit.topic, commit.partition] for commit in commits)

        self.wait(lambda: len(self.members()) == len(self.workers), "the workers to share the partitions")
        self.wait(lambda: all(page(worker, "/readyz")[0] == 200 for worker in self.workers), "readiness")
        self.wait(
            lambda: self.namespace.checkpoint().reached(ends) and committed(), "the workers to catch up"
        )
        self.ledger.read()

    def await_outage(self, words):
        """Returns a worker that is alive but not ready, and says why on its page and in its log."""

        def reporting():
            for worker in self.workers:
                status, text = page(worker, "/readyz")
                if status == 503 and words in text and words in worker.err.read_text():
                    return worker

        worker = self.wait(reporting, f'a worker to report "{words}"')
        assert page(worker, "/healthz")[0] == 200
        return worker

    def limit_messages(self, topic, size):
        """Makes the broker refuse larger sends to a topic."""
        self.configure(topic, "max.message.bytes", str(size))

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.settings.topic(topic), incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        self.wait(
            lambda: self.admin.describe_configs([resource])[resource].result()[name].value == value,
            "the broker to take the setting",
        )

    def expire_inputs(self):
        """Drops all that the input topics hold, as their retention would."""
        ends = [TopicPartition(*partition, end) for partition, end in self.ends().items()]
        for deleted in self.admin.delete_records(ends).values():
            deleted.result()
