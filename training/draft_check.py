"""Drafts a profile, tries it on all the rows as `train` would, and mends the guesses that fail."""

from dataclasses import dataclass, replace
from pathlib import Path

from features.errors import BadColumns, BadInput
from features.profile import Profile, load_profile, read_profile
from features.progress import Progress
from ingest.drafting.profile import Stated, draft_with_starters
from ingest.drafting.roles import LEAK
from ingest.drafting.starters import Starter
from ingest.files.locations import Files
from ingest.files.transactions import TransactionFile
from training.dataset import read_dataset
from training.leaks import Leak, refuse_leaks
from training.recipe import Recipe
from training.splits import split_rows

_MOST_TRIES = 20


@dataclass(frozen=True)
class Draft:
    text: str
    starters: list[Starter]
    fault: BadInput | None
    """What only the user can mend: a wrong time, amount or label, or a missing rate."""


def checked_draft(files: Files, identity: Path | None, stated: Stated, progress: Progress) -> Draft:
    text, starters = draft_with_starters(files, identity, stated)
    for _ in range(_MOST_TRIES):
        profile = read_profile(text, "The draft")
        if not (fault := _fault(files, profile, identity, progress)):
            break
        columns = fault.columns if isinstance(fault, BadColumns) else ()
        if {*columns} & {profile.time, profile.amount, profile.label, profile.currency_column}:
            break
        why = LEAK if isinstance(fault, Leak) else "" if profile.id in columns else "has values of two kinds"
        stated = replace(stated, unfit={**stated.unfit, **dict.fromkeys(columns, why)})
        tried, (text, starters) = text, draft_with_starters(files, identity, stated)
        if text == tried:
            break
    return Draft(text, starters, fault)


def _fault(files: Files, profile: Profile, identity: Path | None, progress: Progress) -> BadInput | None:
    try:
        file = TransactionFile(files, profile, identity)
        if profile == load_profile():
            return None
        if not file.labelled:
            for _ in file.chunks(profile.schema(file.columns)):
                pass
            return None
        data = read_dataset(file, Recipe(), progress)
    except BadInput as fault:
        return fault
    try:
        refuse_leaks(data, split_rows(data, Recipe()).train, frozenset())
    except Leak as leak:
        return leak
    except BadInput:  # Too few frauds to train on are no fault of the draft, which rules can use too.
        pass
    return None
