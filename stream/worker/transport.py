"""A Faust transport in which one event is one fetched batch.

Stock Faust costs some thirty times as much for each message, and acknowledges events whose processing
failed. All use of Faust's semi-private parts stands in this module, which is why Faust is pinned.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import faust
from faust.app.base import BootStrategy
from faust.transport.base import Transport
from faust.types import TP, AppT, Message, ServiceT
from mode import Service

from stream.worker.merge import Batch


@dataclass
class Delivery:
    """The value of an event. Having handled its batch, the agent fetches the `following` one."""

    batch: Batch
    following: asyncio.Future[Batch] = field(default_factory=asyncio.Future)


class AsFetched(faust.Schema[Any, Any]):
    """Leaves decoding to the agent, which sets bad messages aside one by one."""

    def loads_value(self, app: AppT, message: Message, **_: Any) -> Any:
        return message.value


class BatchBoot(BootStrategy):
    """No Faust producer, leader election, replies or tables: state is in Redis, and outputs are confirmed."""

    def server(self) -> Iterable[ServiceT]:
        tables: Any = self.app.tables
        tables._tables_registered.set()
        return [*self.web_server(), self.app.consumer, *self.agents(), *self.kafka_conductor()]


class BatchTransport(Transport):
    driver_version = "confluent-kafka, in batches"

    def __init__(self, app: AppT) -> None:
        super().__init__([], app)
        self.stopping = False
        self.drained = asyncio.Event()
        """Set when the last batch after `stopping` has been handled."""
        # Kafka and Redis calls block, so they run beside the loop that serves health and metrics.
        self._thread = ThreadPoolExecutor(1, "batches")

    async def run[Result](self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a call on the one thread that uses the consumer."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    def create_consumer(self, callback: Any, **options: Any) -> Any:
        return _BatchConsumer(self, callback, beacon=options["beacon"])


class _BatchConsumer(Service):
    logger = logging.getLogger("faust.transport")

    def __init__(self, transport: BatchTransport, deliver: Any, **options: Any) -> None:
        super().__init__(**options)
        self._transport, self._deliver = transport, deliver
        self._unacked_messages: set[Message] = set()

    async def subscribe(self, topics: Iterable[str]) -> None:
        """Faust calls this when its agents run. To Faust, all partitions of all topics are one."""
        app, channel = self._transport.app, TP(next(iter(topics)), 0)
        await app.topics.on_partitions_assigned({channel})
        app.flow_control.resume()
        self.add_future(self._pump(channel))

    async def _pump(self, channel: TP) -> None:
        transport, batch = self._transport, Batch()
        while not transport.stopping:
            delivery = Delivery(batch)
            value: Any = delivery
            await self._deliver(Message(*channel, 0, 0, 0, None, None, value, None, 0, 0, generation_id=0))
            batch = await delivery.following
        transport.drained.set()

    async def on_task_error(self, error: BaseException) -> None:
        """Faust calls this when the agent fails. Nothing may be committed then."""

    def on_buffer_full(self, channel: TP) -> None:
        """Faust looks for this, but with one event at a time it is never called."""

    on_buffer_drop = on_buffer_full

    def assignment(self) -> set[TP]:
        """Partitions are the business of `BatchConsumer`, so Faust has none to wind down."""
        return set()
