"""The desk's use of the archive for rules: how a draft would have done, and how those in force have."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

from features.clock import DAY
from features.errors import Failure
from features.labels import USUAL_DELAY, LabelFeed
from ingest.archive.address import Address
from ingest.archive.archive import Archive
from ingest.archive.decisions import rule_outcomes
from ingest.archive.past import Past
from ingest.files.transactions import TransactionFile
from review.desk import Desk
from review.payments import open_archive
from scoring.rules.rule_set import RuleSet
from scoring.rules.trial import Trial, Trying, both_in_shadow
from scoring.score_file import backtest
from scoring.scorer import Scorer
from stream.state import rule_check
from stream.state.models import Models

DAYS = 30
_MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class Tried:
    effect: rule_check.Effect
    trial: Trial | None = None
    history_from: str = ""
    """The day before which the backtest read nothing, or empty if it read the whole archive."""
    lack: str = ""
    """Why there is no backtest."""


def _latest_days(archive: Archive) -> tuple[Address, bool]:
    """Those that have up to a million payments, and whether they are all."""
    counts = archive["transactions"].rows_by_day()
    if not (days := [*counts][::-1]):
        raise Failure("The archive has no payment yet.")
    fitting = sum(rows <= _MOST_ROWS for rows in accumulate(map(counts.__getitem__, days))) or 1
    return replace(archive.address, first=archive.profile.clock.day_text(days[fitting - 1])), fitting == len(
        days
    )


def try_rules(desk: Desk, scorer: Scorer, in_force: RuleSet) -> Tried:
    """The scorer's rules, as `rules push` and `rules test` try them. Raises BadInput for an unknown name."""
    messages = rule_check.recent_messages(desk.namespace)
    rule_check.check_names(desk.namespace, scorer, messages)
    effect = rule_check.effect(desk.namespace, scorer, in_force, messages)
    try:
        address, is_whole = _latest_days(open_archive(desk))
        return Tried(effect, _backtest(address, scorer, in_force), "" if is_whole else address.first)
    except Failure as error:
        return Tried(effect, lack=str(error))


def _backtest(address: Address, tested: Scorer, in_force: RuleSet) -> Trial:
    """It counts the latest DAYS."""
    scorer = tested.with_rules(both_in_shadow(tested.rule_set, in_force))
    file = TransactionFile(Path(str(address)), scorer.profile)
    feed, last = file.labelled_by(LabelFeed(scorer.label_delay or USUAL_DELAY)), file.times.item(-1)
    trying = Trying(scorer, tested.rule_set, in_force, feed, max(file.times.item(0), last - DAYS * DAY), last)
    return trying.run(backtest(scorer, file, feed, lambda *_: None))


def live_outcomes(desk: Desk) -> dict[str, Counter[str]]:
    """Of each rule's matches in the latest DAYS."""
    whole, manifest = Past(open_archive(desk).address), Models(desk.namespace).served_manifest()
    first = whole.profile.clock.day_text(int(whole.latest // DAY) - DAYS)
    past = Past(replace(whole.archive.address, first=first))
    past.delay = (manifest.label_delay if manifest else None) or USUAL_DELAY
    return rule_outcomes(past)
