from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from features.errors import BadInput, Failure
from fraudline.options import Json, KafkaAddress, NamespaceName, RedisAddress
from fraudline.terminal import progress_bar, say

if TYPE_CHECKING:
    from stream.state.models import Models
    from stream.state.namespace import Namespace

model = typer.Typer(help="Push, promote, roll back and watch the models kept in Redis.", no_args_is_help=True)


def _open(**flags: str | None) -> tuple[Namespace, Models]:
    from stream.state.models import Models
    from stream.state.namespace import open_namespace

    space = open_namespace(**flags)
    return space, Models(space)


@model.command()
def push(
    bundle: Annotated[Path | None, Argument(metavar="BUNDLE", help="The folder that `train` wrote.")] = None,
    profile: Annotated[
        Path | None,
        Option(
            "--profile",
            metavar="TOML",
            help="Gives the bundle more signals, for rules. Alone, it is no model.",
        ),
    ] = None,
    promote: Annotated[bool, Option("--promote", help="Promote it too.")] = False,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Store a bundle in Redis, and print its id."""
    from fraudline.inputs import open_bundle

    if not (loaded := open_bundle(bundle, profile)):
        raise BadInput("Name a bundle, or give --profile to do without a model.")
    space, models = _open(kafka=kafka, redis=redis, namespace=namespace)
    id_ = loaded.manifest.id
    if promote:
        models.check(loaded)
    models.push(loaded)
    if promote:
        say(_promoted(models, id_))
    else:
        try:
            space.check_fits(loaded.manifest.profile)
            say(f"Pushed. To serve it: fraudline model promote {id_}")
        except BadInput as error:
            say(f"Pushed, but it cannot be promoted here. {error}")
    print(id_)


@model.command("list")
def list_(redis: RedisAddress = None, namespace: NamespaceName = None) -> None:
    """Show the stored models, the oldest first."""
    from fraudline.model_text import models_text

    space, models = _open(redis=redis, namespace=namespace)
    if models.pushed():
        print(models_text(space, models))
    else:
        say(f"Namespace {space.settings.namespace} has no model. `fraudline model push BUNDLE` stores one.")


@model.command()
def promote(
    id_: Annotated[str, Argument(metavar="ID", help="A pushed model's id, or its beginning.")],
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Make workers that have no --bundle serve a model."""
    _, models = _open(kafka=kafka, redis=redis, namespace=namespace)
    print(_promoted(models, models.resolve(id_)))


def _promoted(models: Models, id_: str) -> str:
    if models.promote(id_):
        return f"Promoted {id_}. Workers that have no --bundle take it up between batches."
    return f"{id_} is promoted already."


@model.command()
def rollback(kafka: KafkaAddress = None, redis: RedisAddress = None, namespace: NamespaceName = None) -> None:
    """Undo the latest promotion."""
    _, models = _open(kafka=kafka, redis=redis, namespace=namespace)
    print("Rolled back from {} to {}.".format(*models.rollback()))


@model.command()
def drift(as_json: Json = False, redis: RedisAddress = None, namespace: NamespaceName = None) -> None:
    """Hold the latest transactions against the served model's training rows."""
    import msgspec

    from fraudline.model_text import drift_text
    from stream.state.drift import read_window

    space, models = _open(redis=redis, namespace=namespace)
    if not (ids := models.serving()):
        raise Failure(f"Namespace {space.settings.namespace} has no model, so nothing has been scored.")
    for manifest in (models.bundle(id_).manifest for id_ in ids):
        if not manifest.has_model:
            raise Failure("Rules alone are served, so there are no training rows to hold traffic against.")
        if not manifest.reference:
            raise Failure(f"Model {manifest.id} holds no drift reference. Train it again.")
        window = read_window(space, manifest)
        print(msgspec.json.encode(window).decode() if as_json else drift_text(window))


@model.command()
def report(
    archive: Annotated[
        Path | None,
        Argument(metavar="[ARCHIVE]", help="Perhaps with @FIRST..LAST.  [default: FRAUDLINE_ARCHIVE]"),
    ] = None,
    label_delay: Annotated[str, Option(metavar="DELAY", help="Younger payments have no label yet.")] = "7d",
    as_json: Json = False,
    out: Annotated[Path | None, Option(metavar="HTML", help="Also write a page with charts.")] = None,
) -> None:
    """Show how the live decisions turned out, by week, model and rule."""
    import msgspec

    from features.clock import duration
    from fraudline.inputs import check_page
    from fraudline.model_text import live_text
    from ingest.archive.address import Address
    from ingest.archive.past import Past
    from ingest.writing.staging import staged
    from stream.settings import load_settings
    from training.reports.live import live_report, write_live_report

    if not (address := archive or load_settings().archive):
        raise BadInput("Name an archive, or set FRAUDLINE_ARCHIVE. `fraudline archive` keeps one.")
    if out:
        check_page(out)
    past = Past(Address.of(address))
    past.delay = duration(label_delay)
    found = live_report(past)
    if out:
        with staged(out) as page:
            write_live_report(page, found, past.name)
        say(f"Wrote {out}.")
    print(msgspec.json.encode(found).decode() if as_json else live_text(found))


@model.command()
def compare(
    challenger: Annotated[str, Argument(metavar="CHALLENGER", help="The challenger's namespace.")],
    as_json: Json = False,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Show how a challenger differs from this namespace, in alerts and in frauds caught."""
    import msgspec

    from fraudline.model_text import comparison_text
    from stream.tools import challenger as joining

    space, _ = _open(kafka=kafka, redis=redis, namespace=namespace)
    if not (profile := space.profile()):
        raise Failure(f"Namespace {space.settings.namespace} has never been served.")
    with progress_bar() as progress:
        progress("Joining the scores and labels", 0)
        found = joining.compare(space.settings, challenger, profile)
    print(msgspec.json.encode(found).decode() if as_json else comparison_text(found))
