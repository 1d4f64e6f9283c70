from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import File, Identity
from fraudline.terminal import say
from ingest.writing.staging import staged


def profile(
    file: File,
    identity: Identity = None,
    out: Annotated[Path | None, Option(metavar="TOML", help="A new file.  [default: print it]")] = None,
) -> None:
    """Draft a profile, which says what your columns mean."""
    from ingest.drafting.profile import draft

    if out is None:
        print(draft(file, identity), end="")
        return
    if out.is_file() or out.is_dir():
        raise BadInput(f"{out} exists already, and may hold your edits. Remove it, or name another file.")
    with staged(out) as path:
        path.write_text(draft(file, identity), encoding="utf-8")
    say(f"Wrote {out}. Check its guesses, then give it to `fraudline train` as --profile.")
