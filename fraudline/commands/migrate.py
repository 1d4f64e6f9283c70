from fraudline.options import NamespaceName, RedisAddress


def migrate(redis: RedisAddress = None, namespace: NamespaceName = None) -> None:
    """Bring a namespace's state in Redis up to date.

    It can be interrupted, and is harmless if there is nothing to do. Workers also do this when they start.
    """
    from fraudline.terminal import progress_bar
    from stream.state import migration
    from stream.state.namespace import FORMAT, open_namespace

    space = open_namespace(redis=redis, namespace=namespace)
    with progress_bar() as progress:
        migrated = migration.migrate(space, progress)
    name = space.settings.namespace
    print(
        f"Migrated namespace {name} to format {FORMAT}." if migrated else f"Namespace {name} is up to date."
    )
