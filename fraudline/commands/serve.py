from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress


def serve(
    bundle: Annotated[
        Path | None, Option("--bundle", metavar="BUNDLE", help="The model.  [default: the promoted one]")
    ] = None,
    profile: Annotated[
        Path | None, Option("--profile", metavar="TOML", help="Serve rules alone until a model is promoted.")
    ] = None,
    start: Annotated[
        str, Option(metavar="WHEN", help="Where a new namespace begins: earliest, latest or a date-time.")
    ] = "earliest",
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on past events or history that cannot be had again.")
    ] = False,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
    group: Annotated[
        str | None, Option(metavar="ID", help="Consumer group.  [default: the namespace]")
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Most messages a batch.  [default: 20000]")
    ] = None,
    http_host: Annotated[
        str | None, Option(metavar="HOST", help="For health and metrics.  [default: loopback]")
    ] = None,
    http_port: Annotated[int | None, Option(metavar="N", help="Their port.  [default: a free one]")] = None,
) -> None:
    """Run a worker: score transactions and publish alerts."""
    from fraudline.inputs import open_bundle
    from stream.logs import start_logging
    from stream.settings import load_settings
    from stream.worker import app as faust_app
    from stream.worker.positions import Start

    given = {"group": group, "batch_size": batch_size, "http_host": http_host, "http_port": http_port}
    settings = load_settings(kafka=kafka, redis=redis, namespace=namespace, **given)
    begin = Start(_moment(start), accept_loss)
    start_logging()
    faust_app.serve(settings, open_bundle(bundle, profile), begin)


def _moment(start: str) -> int:
    from confluent_kafka import OFFSET_BEGINNING, OFFSET_END

    if start in (ends := {"earliest": OFFSET_BEGINNING, "latest": OFFSET_END}):
        return ends[start]
    try:
        moment = datetime.fromisoformat(start)
    except ValueError:
        raise BadInput(
            f'--start is "{start}", expected earliest, latest or a time such as 2027-01-31T09:00Z.'
        ) from None
    return max(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000), 0)
