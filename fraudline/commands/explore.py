from pathlib import Path
from typing import Annotated

from typer import Option

from fraudline.options import File, Identity, ProfilePath
from fraudline.terminal import progress_bar


def explore(
    file: File,
    out: Annotated[Path, Option(metavar="HTML", help="The report to write.")],
    identity: Identity = None,
    profile: ProfilePath = None,
) -> None:
    """Write a report on the data, as one offline HTML file."""
    from fraudline.inputs import check_page, open_file, profile_for
    from ingest.writing.staging import staged
    from training.reports.data_report import write_explore_report
    from training.reports.survey import survey

    check_page(out)
    chosen = profile_for(file, profile)
    with staged(out) as page, progress_bar() as progress:
        progress("Reading", 0)
        transactions = open_file(file, identity, chosen)
        write_explore_report(page, survey(transactions, chosen, progress), chosen, progress)
    print(out)
