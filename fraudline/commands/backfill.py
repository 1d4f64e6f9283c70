import math
import shlex
from typing import Annotated

from typer import Option

from fraudline.options import (
    BundlePath,
    File,
    Identity,
    LabelDelay,
    Labels,
    NamespaceName,
    ProfileAlone,
    RedisAddress,
)


def backfill(
    file: File,
    bundle: BundlePath = None,
    profile: ProfileAlone = None,
    identity: Identity = None,
    until: Annotated[str | None, Option(metavar="DAY", help="The last day to load.  [default: all]")] = None,
    label_delay: LabelDelay = None,
    labels: Labels = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Load past transactions and labels into Redis.

    It publishes no scores and no alerts.
    """
    from features.clock import DAY
    from features.errors import BadInput
    from fraudline.inputs import label_feed, open_for, required_bundle
    from fraudline.namespaces import check_numbering, restore_control
    from fraudline.terminal import progress_bar
    from scoring.filling import describe_unfilled
    from scoring.scorer import Scorer
    from stream.archive.loading import add_file
    from stream.archive.opening import archive_of
    from stream.state.namespace import open_namespace
    from stream.state.rules import Rules
    from stream.tools import backfill as loading

    space = open_namespace(redis=redis, namespace=namespace)
    scorer = Scorer(required_bundle(bundle, profile))
    restore_control(space)
    scorer = Rules(space).applied(scorer)
    if archive := archive_of(space.settings):
        archive.check_owner(space.settings.namespace, scorer.profile)
    clock = scorer.profile.clock
    before = math.inf if until is None else (clock.day(until) + 1) * DAY
    feed = label_feed(label_delay, labels, scorer.profile, scorer.label_delay)
    source = open_for(scorer, file, identity)
    check_numbering(space, source)
    feed = source.labelled_by(feed)
    if source.times[0] >= before:
        raise BadInput(f"{source.name} starts at {clock.describe(source.times[0])}, after --until {until}.")
    with progress_bar() as progress:
        totals = loading.backfill(space, scorer, source, feed, progress, before)
        archived = add_file(space, archive, source, feed, before, progress) if archive else 0
    print(f"Backfilled {totals.new:,} transactions into namespace {space.settings.namespace}.")
    if archive:
        print(f"Added {archived:,} to the archive {archive.address}.")
    if totals.erased:
        print(f"{totals.erased:,} were left out, since they have been erased.")
    if totals.seen:
        print(
            f"{totals.seen:,} were already seen, and are not counted twice. `fraudline reset` starts afresh."
        )
    if totals.filled:
        print(f"{totals.filled:,} of those now count in the new signals too.")
    checkpoint = space.checkpoint()
    if unfilled := describe_unfilled(scorer.profile, checkpoint.tracking, checkpoint.time or 0):
        print(unfilled)
    if totals.reused:
        print(f"{totals.reused:,} were left out, since their ids stand for other payments here.")
    if source.times[-1] >= before:
        options: dict[str, object] = {"identity": identity, "bundle": bundle, "profile": profile}
        options |= {"from": clock.day_text(int(before // DAY))}
        options |= {"label-delay": label_delay, "labels": labels, "namespace": namespace}
        arguments = [word for name, value in options.items() if value for word in (f"--{name}", str(value))]
        print(
            f"Next, with a worker running: {shlex.join(['fraudline', 'replay', *map(str, file), *arguments])}"
        )
