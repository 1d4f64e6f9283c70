"""Schema Registry, through confluent-kafka's own client."""

import logging
import re
import time
from functools import cache
from typing import Any

from features.errors import BadInput
from ingest.messages.fields import Rejected
from ingest.messages.unwrapping import Registered, Registry
from stream.clients.kafka import read_properties
from stream.errors import RegistryUnavailable
from stream.settings import Settings

_DEFAULTS = {"timeout": 5, "max.retries": 0}
"""The caller tries again, and a worker tends to its other duties in between."""
_NO_SUCH_SCHEMA = 40403
_DOUBT = 3.0
"""Seconds. A registry's replica may learn of a schema a moment after its first message was sent."""
_REMEMBERED = 60.0


@cache
def open_registry(settings: Settings) -> Registry | None:
    """Raises BadInput for settings that cannot work. It does not connect yet."""
    config: dict[str, Any] = (
        dict(read_properties(settings.registry_config)) if settings.registry_config else {}
    )
    config |= {"url": settings.registry} if settings.registry else {}
    return _Registry(config).schema if config else None


class _Registry:
    def __init__(self, config: dict[str, Any]) -> None:
        try:
            # Its Protobuf module also loads the well-known types that schemas import.
            from confluent_kafka.schema_registry import SchemaRegistryClient, avro, protobuf  # noqa: F401
        except ImportError:
            raise BadInput(
                "Schema Registry needs more libraries: pip install 'fraudline[registry]'"
            ) from None
        for name in ("httpx", "httpx2"):
            logging.getLogger(name).setLevel(logging.WARNING)  # It logs addresses, which may hold a password.
        numbers = {name: int(value) for name, value in config.items() if _is_number(name, value)}
        try:
            self._client = SchemaRegistryClient.new_client(_DEFAULTS | config | numbers)
        except (ValueError, TypeError, OSError) as error:
            raise BadInput(f"FRAUDLINE_REGISTRY or its config is wrong: {_without_login(error)}") from None
        self._unknown: dict[int, float] = {}
        self._doubted = -_REMEMBERED

    def schema(self, id_: int) -> Registered:
        if time.monotonic() > self._unknown.get(id_, 0):
            if found := self._fetch(id_) or self._fetch_again(id_):
                return found
            self._unknown = {} if len(self._unknown) > 10_000 else self._unknown
            self._unknown[id_] = time.monotonic() + _DOUBT
        raise Rejected("unknown-schema", f"Schema Registry has no schema {id_}.")

    def _fetch_again(self, id_: int) -> Registered | None:
        """Seldom, or a flood of wrong ids would hold up every payment."""
        if time.monotonic() < self._doubted + _REMEMBERED:
            return None
        time.sleep(_DOUBT)
        self._doubted = time.monotonic()
        return self._fetch(id_)

    def _fetch(self, id_: int) -> Registered | None:
        try:
            schema = self._client.get_schema(id_, fmt="serialized")
            return Registered(
                schema.schema_type or "AVRO", schema.schema_str or "", self._references(schema, {})
            )
        except Exception as error:  # Those of its HTTP and OAuth libraries come through as they are.
            if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                return None
            raise RegistryUnavailable(f"Schema Registry failed: {_without_login(error)}") from None

    def _references(self, schema: Any, found: dict[str, str]) -> dict[str, str]:
        for own in schema.references or () if schema.schema_type != "JSON" else ():
            if own.name not in found and not own.name.startswith(
                ("google/protobuf/", "google/type/", "confluent/")
            ):
                other = self._client.get_version(
                    own.subject, own.version, deleted=True, fmt="serialized"
                ).schema
                self._references(other, found)[own.name] = other.schema_str or ""
        return found


def _is_number(name: str, value: str) -> bool:
    return value.isdigit() and name.endswith(("timeout", "retries", ".ms", ".sec", ".capacity"))


def _without_login(error: Exception) -> str:
    return re.sub(r"[^\s/]*@", "", str(error) or type(error).__name__)[:300]
