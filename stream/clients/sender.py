"""A producer that knows whether all that it sent is on the broker."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from stream.clients import kafka
from stream.settings import Settings


class Sender:
    """Its `confirm` raises KafkaException unless all that was sent has been delivered."""

    def __init__(self, settings: Settings, patience: float, **fixed: Any) -> None:
        self._settings, self._patience, self._fixed = settings, patience, fixed
        self._open()

    def _open(self) -> None:
        self.failed: list[tuple[KafkaError, Message]] = []
        failed = self.failed
        reports = {"delivery.report.only.error": True, "on_delivery": lambda *report: failed.append(report)}
        self.producer = kafka.producer(self._settings, **reports, **self._fixed)

    def flush(self) -> list[tuple[KafkaError, Message]]:
        """Waits for the broker, and returns the sends that it refused."""
        with _unwrapped():
            undelivered = self.producer.flush(self._patience)
        if undelivered:
            self.reset()
            raise KafkaException(
                KafkaError(KafkaError._MSG_TIMED_OUT, f"no delivery in {self._patience:.0f} s")
            )
        failed, self.failed[:] = list(self.failed), []
        return failed

    def confirm(self) -> None:
        for error, message in self.flush():
            raise KafkaException(KafkaError(error.code(), f"{message.topic()}: {error.str()}"))

    def reset(self) -> None:
        """Starts afresh, since an idempotent producer cannot go on after some failures."""
        with suppress(KafkaException), _unwrapped():
            self.producer.purge(blocking=False)
            self.producer.poll(0)
        self._open()


@contextmanager
def _unwrapped() -> Iterator[None]:
    """The client raises a fatal error inside a callback, which any further one wraps in SystemError."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, KafkaException):
            cause = cause.__cause__ or cause.__context__
        raise cause or KafkaException(KafkaError(KafkaError._FATAL, "the producer failed for good")) from None
