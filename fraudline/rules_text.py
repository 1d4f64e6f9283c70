"""A trial of rules, their effect on recent traffic and the pushed sets, as people read them."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from features.clock import describe_span
from features.values import format_number
from fraudline.terminal import plain, table
from scoring.bundle import Manifest
from scoring.rules.rule_set import Rule, RuleSet
from scoring.rules.trial import Counts, Example, Trial
from stream.state.namespace import WorkerInfo
from stream.state.rule_check import Effect
from stream.state.rules import Push

_HEADS = "a day", "frauds", "their money", "honest", "their money", "unlabelled"


def trial_text(trial: Trial, manifest: Manifest, delay: float | None) -> str:
    return "\n\n".join(_trial_parts(trial, manifest, delay))


def _trial_parts(trial: Trial, manifest: Manifest, delay: float | None) -> Iterator[str]:
    whole, part = trial.everything, trial.compared
    young = f" Those of the last {describe_span(delay)} are too young to have a label." if delay else ""
    yield f"{_totals(whole, trial.days)}{young}"
    rows = [(_title(own.rule), *_cells(own.matched, whole, trial.days)) for own in trial.rules]
    yield _table("Matches of each rule", rows)
    if part.total < whole.total:
        since = manifest.profile.clock.describe(trial.compared_from)
        totals = _totals(part, trial.compared_days)
        yield f"The model learnt from the rows before {since}, so what follows leaves those out.\n{totals}"
    elif (span := manifest.training_span) and trial.compared_from < span[1]:
        yield "The model learnt from these very rows, and does better on them than it will on later ones."
    if manifest.has_model:
        rows = [
            (_title(own.rule), *_cells(own.beyond_model, part, trial.compared_days)) for own in trial.rules
        ]
        yield _table("Matches that the model alone would not stop (or approve)", rows)
    rows = []
    for name, own in trial.sets.items():
        if (
            name == "tested"
            or own != trial.sets["model alone"]
            or (name == "model alone" and manifest.has_model)
        ):
            for action, counts in (("review", own.reviewed), ("decline", own.declined)):
                rows.append((f"{name}: {action}", *_cells(counts, part, trial.compared_days)))
    yield _table("The whole set, without its shadow rules", rows)
    for tried in (tried for tried in trial.rules if tried.examples):
        examples = sorted(tried.examples, key=lambda example: example.outcome)
        yield f"Examples of {plain(tried.rule.name)}\n{table(map(_example, examples), '<<><<')}"


def _totals(counts: Counts, days: float) -> str:
    fraud, honest, unlabelled = counts.payments.values()
    return (
        f"{counts.total:,} payments in {days:,.1f} days: {fraud:,} frauds, {honest:,} honest and "
        f"{unlabelled:,} unlabelled."
    )


def _title(rule: Rule) -> str:
    return f"{rule.name} ({rule.action}{', shadow' if rule.shadow else ''})"


def _cells(counts: Counts, among: Counts, days: float) -> Iterator[str]:
    yield f"{counts.total / days:,.1f}"
    for outcome, digits in (("fraud", 1), ("honest", 2)):
        count = counts.payments[outcome]
        yield f"{count:,} ({count / max(among.payments[outcome], 1):.{digits}%})"
        yield f"{counts.money[outcome]:,.2f}"
    yield f"{counts.payments['unlabelled']:,}"


def _table(title: str, rows: list[tuple[str, ...]]) -> str:
    return f"{title}\n" + table([("", *_HEADS), *((f"  {name}", *cells) for name, *cells in rows)], "<>>>>>>")


def _example(example: Example) -> tuple[str, ...]:
    values = (
        f"{name}={format_number(value) if isinstance(value, float) else value or 'missing'}"
        for name, value in example.values.items()
    )
    return f"  {example.id}", example.time, f"{example.amount:,.2f}", example.outcome, " ".join(values)


def effect_text(rule_set: RuleSet, effect: Effect) -> str:
    if not effect.payments:
        return "There is no recent traffic to try the rules on. `fraudline rules test` tries them on a file."
    untried = "not tried: no recent payment still has its history and signals"
    rows = [
        (f"  {_title(rule)}", untried if share is None else f"{share:.2%}")
        for rule, share in zip(rule_set.rules, effect.shares, strict=True)
    ]
    text = f"Matches among the recent payments ({effect.payments:,}):\n{table(rows, '<<')}"
    if effect.untried:
        return text
    shares = f"stop {effect.stopped:.2%} of them, and decline {effect.declined:.2%}"
    return f"{text}\nBeyond the rules in force, these would {shares}."


def pushes_text(pushes: list[Push], in_force: Push | None, workers: list[WorkerInfo]) -> str:
    serving = Counter(worker.rule_set for worker in workers)
    rows = [("id", "pushed (UTC)", "by", "rules", "state")]
    for push in pushes:
        state = "rolled back" if push.rolled_back else ""
        if push is in_force:
            state = f"in force, on {serving[push.rule_set.id]} of {len(workers)} workers"
        when = f"{datetime.fromtimestamp(push.at, UTC):%F %R}"
        rows.append((push.rule_set.id or "(empty)", when, push.author, str(len(push.rule_set.rules)), state))
    rules = (
        [(_title(rule), " ".join(rule.when.split())) for rule in in_force.rule_set.rules] if in_force else []
    )
    return f"{table(rows, '<<<><')}\n\n{table(rules, '<<') if rules else 'No rules are in force.'}"
