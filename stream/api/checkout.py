"""The life of a request: to Kafka, then a wait for its decision, its dead letter or its deadline.

It runs on the event loop, and never blocks. Kafka and Redis are used from the threads of `Backend`.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from confluent_kafka import KafkaError

from features.values import public_id
from ingest.messages.fields import Rejected, bad_time
from scoring.outputs import Action
from scoring.records import Record, id_reused
from stream.api.answers import Accepted, Decision, Fallback, Refusal
from stream.api.backend import Backend
from stream.api.payments import Payment, PaymentReader
from stream.state.namespace import Namespace

MAX_WAITING = 2000
_REMEMBERED = 100_000
_AGAIN = "It is safe to send it again, as it will be counted once."


class Checkout:
    """Its methods raise Refusal, or Rejected for a message that cannot be right."""

    def __init__(self, namespace: Namespace, deadline: float, fallback: Action) -> None:
        self._loop, self._deadline, self._fallback = asyncio.get_running_loop(), deadline, fallback
        self._by_id: dict[bytes, list[Payment]] = {}
        self._by_body: dict[bytes, list[Payment]] = {}
        self._answered = OrderedDict[str, Record]()
        """The latest decisions, so that a retry gets its own even while Redis is away."""
        self.waiting = 0
        self.backend = Backend(namespace, deadline, self._on_scores, self._on_dead_letter)

    @property
    def reader(self) -> PaymentReader:
        if not self.backend.reader:
            raise Refusal(
                503, "not-ready", f"Kafka was not given the message. {' '.join(self.backend.obstacles())}"
            )
        return self.backend.reader

    async def decide(self, body: bytes, arrived: float) -> Decision | Fallback:
        """`arrived` is on the loop's clock."""
        payment = self.reader.read(body)

        def delivered(error: KafkaError | None) -> None:
            payment.on_broker = error is None
            if error:
                self._loop.call_soon_threadsafe(_settle, payment.answer, _not_taken(error))

        self.backend.send("transactions", body, payment.key, delivered)
        places = (self._by_id, payment.id.encode()), (self._by_body, body)
        for index, key in places:
            index.setdefault(key, []).append(payment)
        # A repeat must get its first answer though no worker is running, so Redis is asked in any case.
        look = self._loop.call_at(arrived + self._deadline / 2, self._look_up, [payment])
        try:
            answer = await self._within_deadline(payment.answer, arrived)
        finally:
            look.cancel()
            for index, key in places:
                index[key].remove(payment)
                if not index[key]:
                    del index[key]
        self.backend.note_answer(is_fallback=not answer)
        return answer or self._past_the_deadline(payment)

    def _past_the_deadline(self, payment: Payment) -> Decision | Fallback:
        if (record := self._answered.get(payment.id)) and record.is_of(
            payment.time, payment.amount, payment.links
        ):
            return Decision.of(payment.id, record)
        if self.backend.times.outliers(np.array([payment.time]), np.array([time.time()])):
            raise bad_time(self.reader.profile, self.reader.profile.time, payment.time)
        if not payment.on_broker:
            raise _not_taken(None)
        return Fallback(public_id(payment.id), self._fallback != "approve", self._fallback)

    async def label(self, body: bytes, arrived: float) -> Accepted:
        id_, report = self.reader.decoder.label(body)
        if report.reported_at is not None and not self.backend.times.allow_report(report.reported_at):
            raise bad_time(self.reader.profile, "reported_at", report.reported_at)
        sent: asyncio.Future[Accepted | Exception | None] = self._loop.create_future()

        def delivered(error: KafkaError | None) -> None:
            self._loop.call_soon_threadsafe(
                _settle, sent, _not_taken(error) if error else Accepted(public_id(id_))
            )

        self.backend.send("labels", body, id_, delivered)
        if not (accepted := await self._within_deadline(sent, arrived)):
            raise _not_taken(None)
        return accepted

    async def stored(self, id_: str, arrived: float) -> Decision:
        found: asyncio.Future[Decision | Exception | None] = self._loop.create_future()

        def answer(records: Sequence[Record | None]) -> None:
            unknown = "No payment with this id has been decided, or it is older than the profile's horizon."
            decision = Decision.of(id_, records[0]) if records[0] else Refusal(404, "not-found", unknown)
            self._loop.call_soon_threadsafe(_settle, found, decision)

        self.backend.look_up([id_], answer)
        if not (decision := await self._within_deadline(found, arrived)):
            raise Refusal(503, "redis-unavailable", "Redis did not answer within the deadline. Ask again.")
        return decision

    async def _within_deadline[Result](
        self, future: asyncio.Future[Result | Exception | None], arrived: float
    ) -> Result | None:
        timer = self._loop.call_at(arrived + self._deadline, _settle, future, None)
        self.waiting += 1
        try:
            result = await future
        finally:
            timer.cancel()
            self.waiting -= 1
        if isinstance(result, Exception):
            raise result
        return result

    def _on_scores(self, ids: list[bytes]) -> None:
        """From the backend's thread, for every score on the topic. Most are other processes' business."""
        if payments := [payment for id_ in ids for payment in tuple(self._by_id.get(id_, ()))]:
            self._look_up(payments)

    def _look_up(self, payments: list[Payment]) -> None:
        """A score names only an id. The record tells whether it is this payment's, and has the reasons."""
        self.backend.look_up(
            [payment.id for payment in payments],
            lambda records: self._loop.call_soon_threadsafe(self._answer, payments, records),
        )

    def _answer(self, payments: list[Payment], records: Sequence[Record | None]) -> None:
        for payment, record in zip(payments, records, strict=True):
            if record and record.is_of(payment.time, payment.amount, payment.links):
                _settle(payment.answer, Decision.of(payment.id, record))
                self._answered[payment.id] = record
                if len(self._answered) > _REMEMBERED:
                    self._answered.popitem(last=False)
            elif record:
                _settle(payment.answer, id_reused(self.reader.profile, payment.id))

    def _on_dead_letter(self, body: bytes, reject: Rejected) -> None:
        for payment in tuple(self._by_body.get(body, ())):
            self._loop.call_soon_threadsafe(_settle, payment.answer, reject)


def _settle(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)


def _not_taken(error: KafkaError | None) -> Refusal:
    if error:
        return Refusal(503, "kafka-unavailable", f"Kafka did not take the message: {error.str()}. {_AGAIN}")
    return Refusal(
        503,
        "kafka-unavailable",
        f"Kafka did not confirm the message in time, so it may never be scored. {_AGAIN}",
    )
