"""Where a namespace lives. Each setting is a FRAUDLINE_* variable, and the main ones are flags too."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from features.errors import BadInput

Topic = Literal["transactions", "identities", "labels", "scores", "alerts", "dead-letters", "control"]
INPUTS: tuple[Topic, ...] = ("transactions", "identities", "labels")
TOPICS: tuple[Topic, ...] = (*INPUTS, "scores", "alerts", "dead-letters", "control")
MAX_BATCH = 20_000


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FRAUDLINE_", env_ignore_empty=True, frozen=True)

    kafka: str = "localhost:9092"
    kafka_config: Path | None = None
    """A file of librdkafka properties, for SASL, TLS and tuning."""
    kafka_embedded: bool = False
    """The demo sets this for its in-process broker, which has no admin API and makes topics on first use."""
    registry: str | None = Field(None, repr=False)
    """Schema Registry's address."""
    registry_config: Path | None = None
    """A file of its client's properties, for the login and TLS."""
    redis: str = Field("redis://localhost:6379", repr=False)
    namespace: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] = "fraud"
    group: str | None = None
    partitions: Annotated[int, Field(ge=1)] = 12

    transactions_topic: str | None = None
    identities_topic: str | None = None
    labels_topic: str | None = None
    scores_topic: str | None = None
    alerts_topic: str | None = None
    dead_letters_topic: str | None = None
    control_topic: str | None = None

    archive: str | None = None
    """A folder, or an s3:// address."""
    archive_retention: str | None = None

    batch_size: Annotated[int, Field(ge=1, le=MAX_BATCH)] = MAX_BATCH
    late_window: str = "10m"
    late_count: Annotated[int, Field(ge=0)] = 200_000
    early_window: str = "7d"
    early_count: Annotated[int, Field(ge=0)] = 1_000_000
    time_jump: str = "360d"
    http_host: str = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65535)] = 0
    """For health and metrics. With 0 the worker takes a free port, and logs it."""

    def topic(self, topic: Topic) -> str:
        return getattr(self, f"{topic.replace('-', '_')}_topic") or f"{self.namespace}.{topic}"

    @property
    def group_id(self) -> str:
        return self.group or self.namespace


def load_settings(**flags: object) -> Settings:
    """The environment's settings, under the flags that were given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]
        raise BadInput(f"Setting FRAUDLINE_{str(fault['loc'][0]).upper()}: {fault['msg']}.") from None
