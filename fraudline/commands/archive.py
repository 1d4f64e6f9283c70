from typing import Annotated

from typer import Option

from features.errors import Failure
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress


def archive(
    once: Annotated[bool, Option("--once", help="Stop when it has caught up.")] = False,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
    http_host: Annotated[str | None, Option(metavar="HOST", help="For metrics.  [default: loopback]")] = None,
    http_port: Annotated[int | None, Option(metavar="N", help="Their port.  [default: a free one]")] = None,
) -> None:
    """Keep transactions, decisions, alerts and labels in FRAUDLINE_ARCHIVE."""
    import logging
    import signal

    from prometheus_client import start_http_server

    from scoring.warm_up import collect_garbage_less
    from stream.archive.opening import required_archive
    from stream.archive.service import Archiver
    from stream.logs import start_logging
    from stream.state.namespace import open_namespace

    space = open_namespace(
        kafka=kafka, redis=redis, namespace=namespace, http_host=http_host, http_port=http_port
    )
    kept = required_archive(settings := space.settings)
    archiver = Archiver(space, kept)
    if not once:
        start_logging()
        try:
            server, _ = start_http_server(settings.http_port, settings.http_host)
        except OSError as error:
            raise Failure(
                f"Cannot listen on {settings.http_host} port {settings.http_port}: {error.strerror}."
            ) from None
        where = f"http://{settings.http_host}:{server.server_port}/metrics"
        logging.getLogger("stream.archive").info("Archiving to %s. Metrics are at %s.", kept.address, where)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: archiver.stopping.set())
    collect_garbage_less()
    archiver.run(once)
    counts = ", ".join(f"{count:,} {topic}" for topic, count in archiver.written.items())
    print(f"Added {counts or 'nothing'} to {kept.address}.")
