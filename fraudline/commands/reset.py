from typing import Annotated

import typer
from typer import Option

from fraudline.options import Kafka, Namespace, Redis

app = typer.Typer()


@app.command()
def reset(
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    kafka: Kafka = None,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Delete one namespace's state, models, topics and offsets."""
    from stream import reset as clearing
    from stream.clients import namespace as spaces
    from stream.settings import load_settings

    settings = load_settings(kafka=kafka, redis=redis, namespace=namespace)
    if not yes:
        question = (
            f"This deletes every Redis key {settings.key('*')} (history, labels, lists and models), the "
            f"group {settings.group_id}, and the topics {', '.join(clearing.own_topics(settings))}. Go on?"
        )
        typer.confirm(question, abort=True, err=True)
    keys, kept = clearing.reset(spaces.Namespace(settings))
    print(f"Cleared namespace {settings.namespace}: {keys:,} Redis keys, its topics and its group.")
    if kept:
        print(f"Kept {', '.join(kept)}, since another namespace reads them.")
