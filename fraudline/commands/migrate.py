import typer

from fraudline.options import Namespace, Redis

app = typer.Typer()


@app.command()
def migrate(redis: Redis = None, namespace: Namespace = None) -> None:
    """Bring a namespace's state in Redis up to date.

    It can be interrupted, and is harmless if there is nothing to do. Workers also do this when they start.
    """
    from fraudline.terminal import progress
    from stream.settings import load_settings
    from stream.state import migration
    from stream.state import namespace as spaces

    space = spaces.Namespace(load_settings(redis=redis, namespace=namespace))
    with progress() as report:
        migrated = migration.migrate(space, report)
    name = space.settings.namespace
    print(
        f"Migrated namespace {name} to format {spaces.FORMAT}."
        if migrated
        else f"Namespace {name} is up to date."
    )
