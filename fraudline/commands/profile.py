from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import File, Identity
from fraudline.terminal import progress_bar, say
from ingest.writing.staging import staged

if TYPE_CHECKING:
    from ingest.drafting.starters import Starter


def profile(
    file: File,
    identity: Identity = None,
    out: Annotated[Path | None, Option(metavar="TOML", help="A new file.  [default: print it]")] = None,
    rules: Annotated[
        Path | None,
        Option(metavar="TOML", help="A new file for starter rules, which need no model or labels."),
    ] = None,
) -> None:
    """Draft a profile, which says what your columns mean, and starter rules."""
    from ingest.drafting.profile import draft_with_starters

    for target in filter(None, (out, rules)):
        if target.is_file() or target.is_dir():
            raise BadInput(
                f"{target} exists already, and may hold your edits. Remove it, or name another file."
            )
    if out and rules and out.resolve() == rules.resolve():
        raise BadInput("The profile and the rules need a file each.")
    with ExitStack() as outputs:
        profile_path, rules_path = (
            target and outputs.enter_context(staged(target)) for target in (out, rules)
        )
        text, starters = draft_with_starters(file, identity)
        if rules_path:
            rules_path.write_text(_starter_rules(text, starters, file, identity), encoding="utf-8")
        if profile_path:
            profile_path.write_text(text, encoding="utf-8")
        else:
            print(text, end="")
    if out:
        say(f"Wrote {out}. Check its guesses, then give it to `fraudline train` as --profile.")
    if rules:
        say(f"Wrote {rules}. See what they would have done with `fraudline rules test`.")
    elif out and starters:
        say(f"To start with no model or labels, draft rules too: add --rules {out.with_name('rules.toml')}.")


def _starter_rules(profile: str, starters: list[Starter], file: Path, identity: Path | None) -> str:
    import os
    import secrets

    from features.profile import read_profile
    from fraudline.inputs import open_file
    from scoring.rules.starters import starter_rules

    # No hash is kept, so any key will do.
    os.environ["FRAUDLINE_SECRET_KEY"] = os.environ.get("FRAUDLINE_SECRET_KEY") or secrets.token_hex()
    with progress_bar() as progress:
        return starter_rules(
            open_file(file, identity, read_profile(profile, "The draft")), starters, progress
        )
