import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from features.errors import BadInput, Failure
from fraudline.options import Kafka, Namespace, Redis

if TYPE_CHECKING:
    from stream.settings import Settings
    from stream.tools.dead_letters import Letter

app = typer.Typer()
letters = typer.Typer(rich_markup_mode=None)
app.add_typer(letters, name="dead-letters")

Causes = Annotated[
    list[str] | None, Option("--cause", metavar="CAUSE", help="Only this cause, as in `summary`. Repeatable.")
]
Since = Annotated[str | None, Option(metavar="AGE", help="Only those of the latest 30m, 12h, 7d…")]
_SHOWN_BYTES = 2000


@letters.callback(invoke_without_command=True)
def dead_letters(context: typer.Context, kafka: Kafka = None, namespace: Namespace = None) -> None:
    """See, mend and resend the messages that workers rejected. Alone, it gives the summary."""
    context.obj = {"kafka": kafka, "namespace": namespace}
    if context.invoked_subcommand is None:
        summary(context)


@letters.command()
def summary(
    context: typer.Context,
    causes: Causes = None,
    since: Since = None,
    kafka: Kafka = None,
    namespace: Namespace = None,
) -> None:
    """Count them by cause and topic."""
    from collections import Counter

    from fraudline.terminal import plain, say

    counts: Counter[tuple[str, str]] = Counter()
    latest: dict[tuple[str, str], Letter] = {}
    for letter in _chosen(_settings(context, kafka=kafka, namespace=namespace), causes, since):
        counts[group := (letter.cause, letter.topic)] += 1
        latest[group] = max(letter, latest.get(group, letter), key=lambda letter: letter.rejected_at)
    if not counts:
        print("No dead letters.")
        return
    row = f"{{:>9}}  {{:17}}  {{:{max(len(topic) for _, topic in counts)}}}  {{:20}}  {{}}"
    print(row.format("letters", "cause", "topic", "latest", "its reason"))
    for group, count in counts.most_common():
        print(plain(row.format(f"{count:,}", *group, _when(latest[group]), latest[group].reason)))
    say(f"{counts.total():,} in all. To mend them: fraudline dead-letters export --out letters.jsonl")


@letters.command("list")
def list_(
    context: typer.Context,
    causes: Causes = None,
    since: Since = None,
    payloads: Annotated[bool, Option("--payloads", help="Show the messages, secrets included.")] = False,
    kafka: Kafka = None,
    namespace: Namespace = None,
) -> None:
    """Show each one's time, origin (topic:partition:offset), cause and reason, oldest first."""
    from fraudline.terminal import plain, say

    lines = []
    for letter in _chosen(_settings(context, kafka=kafka, namespace=namespace), causes, since):
        origin = f"{letter.topic}:{letter.partition}:{letter.offset}"
        text = plain(f"{_when(letter)}  {origin}  {letter.cause}  {letter.reason}")
        if payloads and letter.value is not None:
            size, shown = letter.cut_from or len(letter.value), letter.value[:_SHOWN_BYTES]
            text += f"\n    {plain(shown.decode(errors='backslashreplace'))}"
            text += f"… ({size:,} bytes)" if size > len(shown) else ""
        lines.append((letter.rejected_at, letter.offset, text))
    for *_, text in sorted(lines):
        print(text)
    if not lines:
        say("No dead letters.")


@letters.command()
def export(
    context: typer.Context,
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file.  [default: stdout]")] = None,
    causes: Causes = None,
    since: Since = None,
    kafka: Kafka = None,
    namespace: Namespace = None,
) -> None:
    """Write them as JSON Lines, to mend and resend."""
    from contextlib import ExitStack

    from fraudline.terminal import say
    from ingest.writing.staging import staged
    from stream.tools.dead_letter_file import letter_line
    from stream.tools.dead_letters import made_whole

    settings = _settings(context, kafka=kafka, namespace=namespace)
    if out and (out.is_file() or out.is_dir()):
        raise BadInput(f"{out} exists, and may hold your mending. Give --out a new name.")
    count = cut = 0
    with ExitStack() as stack:
        file = sys.stdout.buffer
        if out:
            new = stack.enter_context(staged(out))
            new.touch(0o600)  # The messages hold secret columns in the clear.
            file = stack.enter_context(new.open("wb"))
        for letter in made_whole(settings, _chosen(settings, causes, since)):
            file.write(letter_line(letter))
            count, cut = count + 1, cut + (letter.cut_from is not None)
    say(f"Exported {count:,}. Mend each message, then run: fraudline dead-letters resend {out or 'FILE'}")
    if cut:
        say(f"{cut:,} with cut_from hold only their start, since Kafka no longer has the original.")


@letters.command()
def resend(
    context: typer.Context,
    file: Annotated[Path, Argument(metavar="FILE", help="What `export` wrote, mended.")],
    kafka: Kafka = None,
    redis: Redis = None,
    namespace: Namespace = None,
) -> None:
    """Send the mended ones back to their topics. A transaction counts once, however often it is sent."""
    from fraudline.terminal import plain, say
    from stream.state import namespace as spaces
    from stream.tools import dead_letters
    from stream.tools.dead_letter_file import read_lines
    from stream.tools.replay import served_manifest

    settings = _settings(context, kafka=kafka, redis=redis, namespace=namespace)
    lines = read_lines(file, settings)
    if not (manifest := served_manifest(spaces.Namespace(settings))):
        raise Failure(f"Namespace {settings.namespace} has no model to check them by. Start a worker first.")
    checker, numbers = dead_letters.Checker(manifest.profile, manifest.schema), list(lines)
    rejects = dead_letters.resend(settings, checker, list(lines.values()))
    for at, reject in list(rejects.items())[:20]:
        say(plain(f"{file} line {numbers[at]}: {reject.reason}"))
    print(f"Resent {len(lines) - len(rejects):,} of {len(lines):,}.")
    if rejects:
        raise BadInput(f"{len(rejects):,} would be rejected again, and were not sent. Mend them and resend.")


def _settings(context: typer.Context, **flags: str | None) -> "Settings":
    """Flags count on either side of the subcommand's name."""
    from stream.settings import load_settings

    given = {name: value for name, value in flags.items() if value}
    return load_settings(**(context.obj | given))


def _chosen(settings: "Settings", causes: list[str] | None, since: str | None) -> Iterator["Letter"]:
    from features.clock import duration
    from stream.tools.dead_letters import read_letters

    return read_letters(settings, causes or (), duration(since) if since else None)


def _when(letter: "Letter") -> str:
    return datetime.fromtimestamp(max(letter.rejected_at, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
