from typing import Annotated

import typer
from typer import Option

from fraudline.options import KafkaAddress, NamespaceName, RedisAddress


def reset(
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    assume_unshared: Annotated[
        bool, Option("--assume-unshared", help="Delete the input topics even if Kafka hides who reads them.")
    ] = False,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Delete one namespace's state, models, topics and offsets."""
    from fraudline.terminal import plain
    from stream.state.namespace import open_namespace
    from stream.tools import reset as clearing

    space = open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    settings = space.settings
    if not yes:
        question = (
            f"This deletes every Redis key {space.keys.everything} (history, labels, lists and models), the "
            f"group {settings.group_id}, and the topics {', '.join(clearing.own_topics(settings))}. Go on?"
        )
        typer.confirm(question, abort=True, err=True)
    cleared = clearing.reset(space, assume_unshared)
    topics = "the topics not named below" if cleared.shared or cleared.doubtful else "its topics"
    print(f"Cleared namespace {settings.namespace}: {cleared.keys:,} Redis keys, its group and {topics}.")
    if settings.archive:
        print("Kept the archive. It holds each id once, so if ids will be used again, name a new one.")
    for topic, groups in cleared.shared.items():
        print(
            plain(f"Kept {topic}, since another namespace or consumer reads it: {', '.join(sorted(groups))}.")
        )
    if cleared.doubtful:
        print(f"Kept {', '.join(cleared.doubtful)}, since another namespace may read them.")
        print(plain(f"{cleared.doubt} Or, if nothing else reads them, add --assume-unshared."))
    if cleared.shared or cleared.doubtful:
        print("The next worker reads a kept topic again, from `serve --start`.")
