from pathlib import Path
from typing import Annotated

from typer import Option

from fraudline.options import KafkaAddress, NamespaceName, RedisAddress


def review(
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free port.")] = 8080,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    database: Annotated[
        Path | None, Option(metavar="FILE", help="Where cases are kept.  [default: NAMESPACE-review.sqlite]")
    ] = None,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Serve the desk where analysts judge alerts."""
    from review.server import serve
    from review.store.database import default_path
    from stream.settings import load_settings

    settings = load_settings(kafka=kafka, redis=redis, namespace=namespace)
    path = database or default_path(settings.namespace)
    serve(settings, path, host, port, lambda address: print(f"Review desk: {address}", flush=True))
