"""Logs on standard error: JSON lines, or plain lines on a terminal. They never quote a message."""

import json
import logging
import sys
from datetime import UTC, datetime


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Sparing(logging.Filter):
    """While a broker is away, librdkafka repeats its complaint some twenty times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        facility = record.getMessage().partition(" ")[0]
        if record.levelno > logging.DEBUG and record.created - self._said.get(facility, 0) < 5:
            return False
        self._said[facility] = record.created
        return True


def start_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")
    handler.setFormatter(plain if sys.stderr.isatty() else _JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("stream").setLevel(logging.INFO)
    logging.getLogger("kafka").addFilter(_Sparing())
    logging.getLogger("mode.timers").setLevel(logging.ERROR)  # An outage makes timers late, and is logged.
    logging.captureWarnings(True)
