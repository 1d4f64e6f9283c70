from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import Failure
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress


def doctor(
    bundle: Annotated[
        Path | None, Option("--bundle", metavar="BUNDLE", help="The model.  [default: the namespace's]")
    ] = None,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Check the set-up, and say how to mend each fault.

    It looks at the servers, the model, the workers and recent messages.
    """
    from fraudline.terminal import plain
    from stream.settings import load_settings
    from stream.tools.doctor import Doctor

    settings = load_settings(kafka=kafka, redis=redis, namespace=namespace)
    failed = []
    for check, finding in Doctor(settings, bundle).examine():
        print(f"{finding.level:8} {check:9} {plain(finding.text)}", flush=True)
        failed += [check] if finding.level == "problem" else []
    if failed:
        raise Failure(f"Namespace {settings.namespace} has problems: {', '.join(dict.fromkeys(failed))}.")
