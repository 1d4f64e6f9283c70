import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from features.errors import BadInput
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress
from fraudline.terminal import author, confirm, plain, progress_bar

if TYPE_CHECKING:
    from stream.state.namespace import Namespace
    from stream.tools.erase import Found


def erase(
    which: Annotated[
        str, Argument(metavar="COLUMN=VALUE", help="The transactions in which the column has this value.")
    ],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    database: Annotated[
        Path | None, Option(metavar="FILE", help="The desk's.  [default: the one that it last used]")
    ] = None,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Remove one person's transactions from the archive, Redis and the desk."""
    from review.store.database import Database
    from review.store.erasing import alerts_with, erase_alerts
    from stream.state.erasing import count_keys
    from stream.state.namespace import open_namespace
    from stream.tools import erase as erasing

    column, has_value, value = map(str.strip, which.partition("="))
    if not (column and has_value):
        raise BadInput("Expected COLUMN=VALUE, such as customer_id=1234.")
    space = open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    path, kept = _desk_file(space, database), erasing.kept_archive(space)
    with ExitStack() as stack:
        desk = path and stack.enter_context(closing(Database(path, space.settings.namespace)))
        with progress_bar() as progress:
            progress("Searching", 0)
            archive = stack.enter_context(erasing.searchable(space, kept))
            found = erasing.find(archive, column, value)
            person, alerts = found.person, []
            if desk:
                with desk.read() as db:
                    alerts = [own["id"] for own in alerts_with(db, found.ids, person.column, person.value)]
            found = erasing.with_more(space, archive, found, alerts)
        rows = ", ".join(f"{count:,} in {name}" for name, count in found.rows.items())
        elsewhere = "no database is here. A desk elsewhere erases its alerts itself"
        print(plain(f"{len(found.ids):,} transactions have that {person.column}."))
        print(f"  Archive: {f'{rows}, at {kept.address.absolute}' if kept else 'none is kept'}.")
        print(f"  Redis: {count_keys(space, archive.profile, person, found.ids):,} keys.")
        print(f"  Desk: {f'{len(alerts):,} alerts in {path}' if desk else elsewhere}.")
        if not yes:
            question = "Erase them" if found.ids else "Erase what notes and lists say of it"
            confirm(f"{question} for good?", "Nothing was erased. --yes skips the question.")
        erasing.erase_from_stream(space, archive.profile, found, author())
        if desk:
            erase_alerts(desk, found.ids, person.column, [person.value, value], author())
        if kept:
            erasing.erase_from_archive(archive, found, author())
    print("\n".join(map(plain, _what_is_left(space, found))) if found.ids else "Nothing is left to erase.")


def _desk_file(namespace: Namespace, given: Path | None) -> Path | None:
    from review.store.database import default_path

    if given and not given.is_file():
        raise BadInput(f"There is no database {given}.")
    paths = given, namespace.desk(), default_path(namespace.settings.namespace)
    return next((path for path in paths if path and path.is_file()), None)


def _what_is_left(namespace: Namespace, found: Found) -> Iterator[str]:
    from stream.state.rules import Rules
    from stream.tools.erase import kept_by_kafka

    yield "Erased. Kafka may still hold their messages, which fraudline now passes over:"
    for topic, until in kept_by_kafka(namespace, found).items():
        if until is None:
            yield f"  {topic}: for its retention, which Kafka does not show"
        elif until == math.inf:
            yield f"  {topic}: for ever, as it has no retention"
        else:
            yield f"  {topic}: until about {datetime.fromtimestamp(until, UTC):%F}"
    rules = (rule for push in Rules(namespace).pushes() for rule in push.rule_set.rules)
    for name in sorted({rule.name for rule in rules if f"'{found.person.value}'" in rule.when}):
        yield f'The pushed rule "{name}" names the value. It stays until 30 later pushes have replaced it.'
