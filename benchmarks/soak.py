"""A long run: the worker's memory, and what stays in Redis."""

from itertools import islice

from benchmarks import workload
from benchmarks.running import namespace, table, worker
from stream.state.keys import RedisKeys
from stream.state.namespace import Namespace

STEPS = 12


def run(rows, bundle, count):
    with namespace() as settings, worker(settings, bundle) as running:
        redis, traffic, lines = Namespace(settings).redis, workload.events(rows, count), []
        before = redis.info()["used_memory"]
        for sent in range(count // STEPS, count + 1, count // STEPS):
            workload.fill(settings, islice(traffic, count // STEPS))
            running.wait(lambda sent=sent: running.scored() >= sent, "every score")
            batches = [
                entry.split()[0]
                for entry in redis.lrange(RedisKeys(settings.namespace).named("recent"), 0, -1)
            ]
            recent = sum(redis.memory_usage(batch, samples=0) or 0 for batch in batches)
            lasting = redis.info()["used_memory"] - before - recent
            memory = running.process.memory_info().rss
            lines.append(
                [f"{sent:,}", f"{memory / 2**20:.0f}", f"{recent / 2**20:.0f}", f"{lasting / sent:.0f}"]
            )
        header = ["Transactions", "Worker MB", "Late-identity window MB", "Long-lived bytes a transaction"]
        table("A long run", header, lines)
        lasting = redis.dbsize() - sum(part["expires"] for part in redis.info("keyspace").values())
        print(f"\n{lasting} of {redis.dbsize():,} Redis keys have no expiry.")
