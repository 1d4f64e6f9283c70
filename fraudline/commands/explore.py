from pathlib import Path
from typing import Annotated

import typer

from features.errors import BadInput
from fraudline.options import File, Identity, ProfilePath
from fraudline.terminal import progress, say

app = typer.Typer()


@app.command()
def explore(
    file: File,
    out: Annotated[Path, typer.Option(metavar="HTML", help="The report to write.")],
    identity: Identity = None,
    profile: ProfilePath = None,
) -> None:
    """Write a report on the data, as one offline HTML file."""
    from features.profile import load_profile
    from ingest.files.transactions import TransactionFile
    from ingest.writing.staging import staged
    from training.reports.data_report import write_explore_report
    from training.reports.survey import survey

    if out.is_dir() or (out.is_file() and out.stat().st_size and out.suffix.lower() not in (".html", ".htm")):
        raise BadInput(
            f"{out} exists and is not an .html file, so it is left alone. Give --out another name."
        )
    meaning = load_profile(profile)
    with staged(out) as page, progress() as report:
        report("Reading", 0)
        transactions = TransactionFile(file, meaning, identity)
        for notice in transactions.notices:
            say(notice)
        write_explore_report(page, survey(transactions, meaning, report), meaning, report)
    print(out)
