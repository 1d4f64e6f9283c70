from pathlib import Path
from typing import Annotated

from typer import Option

from features.errors import BadInput
from fraudline.options import File, Identity, ProfilePath
from fraudline.terminal import progress_bar


def explore(
    file: File,
    out: Annotated[Path, Option(metavar="HTML", help="The report to write.")],
    identity: Identity = None,
    profile: ProfilePath = None,
) -> None:
    """Write a report on the data, as one offline HTML file."""
    from features.profile import load_profile
    from fraudline.inputs import open_file
    from ingest.writing.staging import staged
    from training.reports.data_report import write_explore_report
    from training.reports.survey import survey

    if out.is_dir() or (out.is_file() and out.stat().st_size and out.suffix.lower() not in (".html", ".htm")):
        raise BadInput(
            f"{out} exists and is not an .html file, so it is left alone. Give --out another name."
        )
    chosen = load_profile(profile)
    with staged(out) as page, progress_bar() as progress:
        progress("Reading", 0)
        transactions = open_file(file, identity, chosen)
        write_explore_report(page, survey(transactions, chosen, progress), chosen, progress)
    print(out)
