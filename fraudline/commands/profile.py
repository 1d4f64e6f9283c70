import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from features.errors import BadInput
from features.progress import Progress
from fraudline.options import File, Identity
from fraudline.terminal import progress_bar, say
from ingest.writing.staging import staged

if TYPE_CHECKING:
    from training.draft_check import Draft


def profile(
    file: File,
    identity: Identity = None,
    out: Annotated[Path | None, Option(metavar="TOML", help="A new file.  [default: print it]")] = None,
    rules: Annotated[
        Path | None,
        Option(metavar="TOML", help="A new file for starter rules, which need no model or labels."),
    ] = None,
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252.  [default: utf-8]")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="Of 01/02/24, where the dates do not show it.")
    ] = None,
    time_pattern: Annotated[
        str | None, Option(metavar="PATTERN", help="Of unusual times, such as '%d%m%Y-%H.%M'.")
    ] = None,
    time_zone: Annotated[str, Option(metavar="ZONE", help="Of times that name none.")] = "UTC",
) -> None:
    """Draft a profile, which says what your columns mean, and starter rules."""
    from features.dates import Dates
    from features.profile import check_names
    from ingest.drafting.profile import Stated
    from training.draft_check import checked_draft

    try:
        check_names(time_zone, encoding)
    except ValueError as error:
        raise BadInput(f"{error}.") from None
    stated = Stated(encoding, Dates(date_order, time_pattern, time_zone))
    for target in filter(None, (out, rules)):
        if target.is_file() or target.is_dir():
            raise BadInput(
                f"{target} exists already, and may hold your edits. Remove it, or name another file."
            )
    if out and rules and out.resolve() == rules.resolve():
        raise BadInput("The profile and the rules need a file each.")
    with ExitStack() as outputs:
        profile_path = out and outputs.enter_context(staged(out))
        with _any_secret_key(), progress_bar() as progress:
            draft = checked_draft(file, identity, stated, progress)
            text, starters = draft.text, draft.starters
            if rules and not draft.fault:
                rules_path = outputs.enter_context(staged(rules))
                rules_path.write_text(_starter_rules(draft, file, identity, progress), encoding="utf-8")
        if profile_path:
            profile_path.write_text(text, encoding="utf-8")
        else:
            print(text, end="")
    if draft.fault:
        raise BadInput(f"{f'Wrote {out}, but ' if out else ''}`train` would stop here: {draft.fault}")
    if out:
        say(f"Wrote {out}. Check its guesses, then give it to `fraudline train` as --profile.")
    if rules:
        say(f"Wrote {rules}. See what they would have done with `fraudline rules test`.")
    elif out and starters:
        say(f"To start with no model or labels, draft rules too: add --rules {out.with_name('rules.toml')}.")


@contextmanager
def _any_secret_key() -> Iterator[None]:
    """No hash is kept, so any key will do."""
    given = os.environ.get("FRAUDLINE_SECRET_KEY", "")
    os.environ["FRAUDLINE_SECRET_KEY"] = given or secrets.token_hex()
    try:
        yield
    finally:
        os.environ["FRAUDLINE_SECRET_KEY"] = given


def _starter_rules(draft: Draft, file: list[Path], identity: Path | None, progress: Progress) -> str:
    from features.profile import read_profile
    from fraudline.inputs import open_file
    from scoring.rules.starters import starter_rules

    source = open_file(file, identity, read_profile(draft.text, "The draft"))
    return starter_rules(source, draft.starters, progress)
