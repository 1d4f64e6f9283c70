import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from features.errors import BadInput, Failure
from fraudline.options import KafkaAddress, NamespaceName, RedisAddress

if TYPE_CHECKING:
    from stream.settings import Settings
    from stream.tools.dead_letters import DeadLetter

dead_letters = typer.Typer(rich_markup_mode=None)

Causes = Annotated[
    list[str] | None, Option("--cause", metavar="CAUSE", help="Only this cause, as in `summary`. Repeatable.")
]
Since = Annotated[str | None, Option(metavar="AGE", help="Only those of the latest 30m, 12h, 7d…")]
_SHOWN_BYTES = 2000


@dead_letters.callback(invoke_without_command=True)
def main(context: typer.Context, kafka: KafkaAddress = None, namespace: NamespaceName = None) -> None:
    """See, mend and resend the messages that workers rejected. Alone, it gives the summary."""
    context.obj = {"kafka": kafka, "namespace": namespace}
    if context.invoked_subcommand is None:
        summary(context)


@dead_letters.command()
def summary(
    context: typer.Context,
    causes: Causes = None,
    since: Since = None,
    kafka: KafkaAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Count them by cause and topic."""
    from collections import Counter

    from fraudline.terminal import say, table

    counts: Counter[tuple[str, str]] = Counter()
    latest: dict[tuple[str, str], DeadLetter] = {}
    for letter in _chosen(_settings(context, kafka=kafka, namespace=namespace), causes, since):
        counts[group := (letter.cause, letter.topic)] += 1
        latest[group] = max(letter, latest.get(group, letter), key=lambda letter: letter.rejected_at)
    if not counts:
        print("No dead letters.")
        return
    rows = [
        (f"{n:,}", *group, _when(latest[group]), latest[group].reason) for group, n in counts.most_common()
    ]
    print(table([("letters", "cause", "topic", "latest", "its reason"), *rows], "><<<<"))
    say(f"{counts.total():,} in all. To mend them: fraudline dead-letters export --out letters.jsonl")


@dead_letters.command("list")
def list_(
    context: typer.Context,
    causes: Causes = None,
    since: Since = None,
    payloads: Annotated[bool, Option("--payloads", help="Show the messages, secrets included.")] = False,
    kafka: KafkaAddress = None,
    namespace: NamespaceName = None,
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


@dead_letters.command()
def export(
    context: typer.Context,
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file.  [default: stdout]")] = None,
    causes: Causes = None,
    since: Since = None,
    kafka: KafkaAddress = None,
    namespace: NamespaceName = None,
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


@dead_letters.command()
def resend(
    context: typer.Context,
    file: Annotated[Path, Argument(metavar="FILE", help="What `export` wrote, mended.")],
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Send the mended ones back to their topics. A transaction counts once, however often it is sent."""
    from fraudline.terminal import plain, say
    from ingest.messages.decoder import Decoder
    from stream.clients.registry import open_registry
    from stream.state.models import Models
    from stream.state.namespace import Namespace
    from stream.tools import dead_letters as resending
    from stream.tools.dead_letter_file import read_lines

    settings = _settings(context, kafka=kafka, redis=redis, namespace=namespace)
    lines = read_lines(file, settings)
    if not (manifest := Models(Namespace(settings)).served_manifest()):
        raise Failure(f"Namespace {settings.namespace} has no model to check them by. Start a worker first.")
    decoder, numbers = Decoder(manifest.profile, manifest.schema, open_registry(settings)), list(lines)
    rejects = resending.resend(settings, decoder, list(lines.values()))
    for at, reject in list(rejects.items())[:20]:
        say(plain(f"{file} line {numbers[at]}: {reject.reason}"))
    print(f"Resent {len(lines) - len(rejects):,} of {len(lines):,}.")
    if rejects:
        raise BadInput(f"{len(rejects):,} would be rejected again, and were not sent. Mend them and resend.")


def _settings(context: typer.Context, **flags: str | None) -> Settings:
    """Flags count on either side of the subcommand's name."""
    from stream.settings import load_settings

    given = {name: value for name, value in flags.items() if value}
    return load_settings(**(context.obj | given))


def _chosen(settings: Settings, causes: list[str] | None, since: str | None) -> Iterator[DeadLetter]:
    from features.clock import duration
    from stream.tools.dead_letters import read_letters

    return read_letters(settings, causes or (), duration(since) if since else None)


def _when(letter: DeadLetter) -> str:
    return datetime.fromtimestamp(max(letter.rejected_at, 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
