from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import (
    File,
    Identity,
    KafkaAddress,
    LabelDelay,
    Labels,
    NamespaceName,
    ProfilePath,
    RedisAddress,
)

if TYPE_CHECKING:
    from features.profile import Profile
    from stream.state.namespace import Namespace


def replay(
    file: File,
    identity: Identity = None,
    bundle: Annotated[
        Path | None,
        Option(
            "--bundle", metavar="BUNDLE", help="Gives the profile and label delay.  [default: the workers']"
        ),
    ] = None,
    profile: ProfilePath = None,
    first_day: Annotated[str | None, Option("--from", metavar="DAY", help="The first day to send.")] = None,
    rate: Annotated[
        float | None, Option(metavar="N", help="Transactions a second.  [default: no limit]")
    ] = None,
    speed: Annotated[float | None, Option(metavar="X", help="A multiple of event time.")] = None,
    label_delay: LabelDelay = None,
    labels: Labels = None,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Send a file's transactions, identities and labels to Kafka."""
    from features.labels import USUAL_DELAY
    from features.profile import load_profile
    from fraudline.inputs import check_times, first_second, label_feed, open_file
    from fraudline.namespaces import check_numbering
    from fraudline.terminal import progress_bar, say
    from scoring.bundle import load_bundle
    from stream.state.models import Models
    from stream.state.namespace import open_namespace
    from stream.tools.replay import Pace, Replay

    if (rate is not None and speed is not None) or not all(p > 0 for p in (rate, speed) if p is not None):
        raise BadInput("Give either --rate or --speed, with a number above 0.")
    space = open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    manifest = load_bundle(bundle).manifest if bundle else Models(space).served_manifest()
    served = None if profile else manifest.profile if manifest else space.profile()
    chosen = served or load_profile(profile)
    columns, reads_frauds = _needs_of_rules(space, chosen)
    delay = manifest.label_delay if manifest else USUAL_DELAY
    feed = label_feed(label_delay, labels, chosen, USUAL_DELAY if delay is None and reads_frauds else delay)
    source = open_file(file, identity, chosen, manifest.columns if manifest else ())
    if manifest:
        check_times(source, manifest)
    check_numbering(space, source)
    feed = source.labelled_by(feed)
    since = first_second(source, first_day)
    with progress_bar() as progress:
        totals = Replay(space, chosen, feed, Pace(rate, speed), say).run(source, since, progress, columns)
    print(
        f"Sent {totals.transactions:,} transactions, {totals.identities:,} identities and "
        f"{totals.labels:,} labels."
    )
    if totals.seen:
        print(
            f"{totals.seen:,} transactions were already seen. They get their first output again, and are not "
            "counted twice. `fraudline reset` starts afresh."
        )


def _needs_of_rules(namespace: Namespace, profile: Profile) -> tuple[list[str], bool]:
    """The columns that the rules in force read, and whether they read known fraud."""
    from redis import RedisError

    from features.families.known_fraud import KnownFraud
    from scoring.rules.rulebook import Rulebook
    from stream.state.rules import Rules

    try:
        rulebook = Rulebook(Rules(namespace).in_force(), profile, profile.schema())
    except RedisError:  # The replay says so, and goes on.
        return [], False
    return list(rulebook.columns), rulebook.reads(KnownFraud)
