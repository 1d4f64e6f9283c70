from typing import Annotated, Literal

from typer import Option

from features.errors import BadInput
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress

PORT = 8000


def api(
    host: Annotated[str, Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="With 0, a free one.")] = PORT,
    deadline: Annotated[
        str, Option(metavar="TIME", help="How long a payment waits for its decision.")
    ] = "250ms",
    fallback: Annotated[
        Literal["approve", "review", "decline"], Option(help="The action past the deadline.")
    ] = "approve",
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Answer approve, review or decline over HTTP, at checkout."""
    import os
    import secrets

    from features.clock import duration
    from stream.api.server import serve_api
    from stream.logs import start_logging
    from stream.state.namespace import open_namespace

    if not 0.001 <= (seconds := duration(deadline)) <= 60:
        raise BadInput(f"--deadline is {deadline}, expected from 1ms to 60s.")
    space = open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    if not (token := os.environ.get("FRAUDLINE_API_TOKEN", "").strip()):
        token = secrets.token_hex(24)
        print(f"FRAUDLINE_API_TOKEN is not set, so this run's token is {token}", flush=True)
    start_logging()
    serve_api(space, host, port, token, seconds, fallback)
