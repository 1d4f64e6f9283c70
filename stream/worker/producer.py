"""The worker's producer, which knows whether every output is on the broker."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message

from ingest.messages.fields import Rejected
from scoring.records import Record
from stream.clients import kafka
from stream.clients.sender import Sender
from stream.settings import Settings
from stream.worker.stages import stage

_STUB_BYTES = 512


class OutputProducer:
    def __init__(self, settings: Settings) -> None:
        # No flush follows a batch, so its outputs must leave at once.
        self._sender = Sender(settings, kafka.TIMEOUT, **{"linger.ms": 0})
        self._scores, self._alerts = settings.topic("scores"), settings.topic("alerts")
        self._dead_letters = settings.topic("dead-letters")
        self._encode = msgspec.json.Encoder().encode

    @stage("publish")
    def send(self, decided: Iterable[tuple[str, Record]]) -> None:
        produce, encode = self._sender.producer.produce, self._encode
        with self._afresh_on_failure():
            for id_, record in decided:
                produce(self._scores, encode(record.decision(id_)), id_)
                if record.alert:
                    produce(self._alerts, record.alert_message(), id_)

    @stage("publish")
    def confirm(self, rejects: Sequence[tuple[Message, Rejected]] = ()) -> None:
        """Sends the dead letters too. Raises KafkaException if anything may not have been delivered."""
        with self._afresh_on_failure():
            self._sender.confirm()
            if rejects:
                self._send_dead_letters(rejects)

    @contextmanager
    def _afresh_on_failure(self) -> Iterator[None]:
        try:
            yield
        except KafkaException:
            self._sender.reset()
            raise
        except BufferError:
            self._sender.reset()
            raise KafkaException(KafkaError(KafkaError._QUEUE_FULL, "the producer's queue is full")) from None

    def _send_dead_letters(self, rejects: Sequence[tuple[Message, Rejected]]) -> None:
        """A dead letter too large for its topic is cut short, or it would block its partition for ever."""
        for message, reject in rejects:
            self._send_dead_letter(message, reject, whole=True)
        if not self._sender.flush():
            return
        # Refusals come by the batch, so only sending each alone shows which one is at fault.
        for message, reject in rejects:
            self._send_dead_letter(message, reject, whole=True)
            for error, _ in self._sender.flush():
                if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    raise KafkaException(KafkaError(error.code(), f"{self._dead_letters}: {error.str()}"))
                self._send_dead_letter(message, reject, whole=False)
                self._sender.confirm()

    def _send_dead_letter(self, message: Message, reject: Rejected, whole: bool) -> None:
        headers: dict[str, Any] = {"reason": reject.reason, "cause": reject.cause, "topic": message.topic()}
        headers |= {"partition": str(message.partition()), "offset": str(message.offset())}
        value, key = message.value(), message.key()
        if not whole:
            headers["cut-from"] = str(len(value or b""))
            value, key = value and value[:_STUB_BYTES], key and key[:_STUB_BYTES]
        self._sender.producer.produce(self._dead_letters, value, key, headers=headers)
