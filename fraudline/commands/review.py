"""`fraudline review`: the analysts' desk."""

from pathlib import Path
from typing import Annotated

import typer

from fraudline import options

app = typer.Typer()


@app.command()
def review(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free port.")] = 8080,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    database: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where cases are kept.  [default: NAMESPACE-review.sqlite]"),
    ] = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    namespace: options.Namespace = None,
) -> None:
    """Serve the desk where analysts judge alerts."""
    from review.server import serve
    from stream.settings import load_settings

    settings = load_settings(kafka=kafka, redis=redis, namespace=namespace)
    path = database or Path(f"{settings.namespace}-review.sqlite")
    serve(settings, path, host, port, lambda address: print(f"Review desk: {address}", flush=True))
