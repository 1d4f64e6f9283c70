from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from features.errors import BadInput
from fraudline.options import (
    File,
    History,
    HistoryIdentity,
    Identity,
    Json,
    KafkaAddress,
    LabelDelay,
    Labels,
    NamespaceName,
    NoHistory,
    RedisAddress,
)
from fraudline.terminal import author, confirm, progress_bar, say

if TYPE_CHECKING:
    from scoring.bundle import Bundle
    from scoring.rules.rule_set import RuleSet
    from scoring.scorer import Scorer
    from stream.state.namespace import Namespace

rules = typer.Typer(
    help="Backtest, push and roll back the rules that approve, review or decline.", no_args_is_help=True
)

RulesFile = Annotated[Path, Argument(metavar="TOML", help="A rules file.")]
Model = Annotated[
    Path | None, Option("--bundle", metavar="BUNDLE", help="The model.  [default: the namespace's]")
]
ItsProfile = Annotated[
    Path | None,
    Option(
        "--profile", metavar="TOML", help="Alone, for no model. With --bundle, for signals that it lacks."
    ),
]


@rules.command()
def test(
    toml: RulesFile,
    file: File,
    bundle: Model = None,
    profile: ItsProfile = None,
    against: Annotated[
        Path | None, Option(metavar="TOML", help="The rules to compare with.  [default: those in force]")
    ] = None,
    identity: Identity = None,
    first_day: Annotated[
        str | None, Option("--from", metavar="DAY", help="The first day to count. Earlier ones are history.")
    ] = None,
    label_delay: LabelDelay = None,
    labels: Labels = None,
    history: History = None,
    history_identity: HistoryIdentity = None,
    no_history: NoHistory = False,
    as_json: Json = False,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Show what rules would have done on a file, as the stream would have applied them."""
    import msgspec

    from features.labels import USUAL_DELAY
    from fraudline.inputs import first_second, label_feed, open_bundle, open_with_history
    from fraudline.rules_text import trial_text
    from scoring.rules.rule_set import load_rules
    from scoring.rules.trial import Trying, both_in_shadow
    from scoring.score_file import backtest
    from scoring.scorer import Scorer
    from stream.state.namespace import open_namespace

    tested, space = load_rules(toml), open_namespace(redis=redis, namespace=namespace)
    alone = Scorer(open_bundle(bundle, profile) or _served(space)[-1])
    in_force = load_rules(against) if against else _in_force(space, alone)
    scorer = alone.with_rules(both_in_shadow(tested, in_force))
    # Even for a model that reads no labels, the latest payments have none yet.
    feed = label_feed(label_delay, labels, scorer.profile, scorer.label_delay or USUAL_DELAY)
    source, earlier, feed = open_with_history(
        scorer, feed, (file, identity), (history, history_identity), no_history
    )
    first = max(first_second(source, first_day), source.times.item(0))
    trying = Trying(scorer, tested, in_force, feed, first, source.times.item(-1))
    with progress_bar() as progress:
        trial = trying.run(backtest(scorer, source, feed, progress, earlier))
    print(msgspec.json.encode(trial).decode() if as_json else trial_text(trial, scorer.manifest, feed.delay))


def _served(namespace: Namespace) -> list[Bundle]:
    from stream.state.rule_check import served_bundles

    if not (bundles := served_bundles(namespace)):
        name = namespace.settings.namespace
        raise BadInput(f"Namespace {name} has no model or profile yet. Give --bundle or --profile.")
    return bundles


def _in_force(namespace: Namespace, scorer: Scorer) -> RuleSet:
    """A backtest needs no server, so it goes on without one."""
    from redis import RedisError

    from fraudline.namespaces import restore_control
    from scoring.rules.rule_set import NO_RULES
    from stream.state.rules import Rules

    try:
        restore_control(namespace)
        return Rules(namespace).applied(scorer).rule_set
    except RedisError:
        say("Redis does not answer, so no rules count as in force. --against takes them from a file.")
    except BadInput:
        say("The rules in force do not fit this profile, and are left out.")
    return NO_RULES


@rules.command()
def push(
    toml: RulesFile,
    yes: Annotated[bool, Option("--yes", help="Do not ask, however much they would stop.")] = False,
    bundle: Annotated[
        Path | None, Option("--bundle", metavar="BUNDLE", help="For a namespace that was never served.")
    ] = None,
    profile: Annotated[
        Path | None, Option("--profile", metavar="TOML", help="The same, with no model.")
    ] = None,
    kafka: KafkaAddress = None,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Put a file's rules in force on all workers, in the place of the present ones."""
    from fraudline.inputs import open_bundle
    from fraudline.rules_text import effect_text
    from scoring.rules.rule_set import load_rules
    from scoring.scorer import Scorer
    from stream.state import rule_check
    from stream.state.control import Control
    from stream.state.models import Models
    from stream.state.namespace import open_namespace
    from stream.state.rules import Rules

    rule_set, space = load_rules(toml), open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    Control(space).catch_up()
    if given := open_bundle(bundle, profile):
        space.check_fits(given.manifest.profile)
    is_served = space.workers() or Models(space).promotions()
    models = [given, *(rule_check.served_bundles(space) if is_served else ())] if given else _served(space)
    messages, pushed = rule_check.recent_messages(space), Rules(space)
    for model in models:
        rule_check.check_names(space, scorer := Scorer(model, rule_set), messages)
    if scorer.rule_set == pushed.in_force():
        print("These rules are in force already.")
        return
    effect = rule_check.effect(space, scorer, _in_force(space, scorer), messages)
    if rule_set.rules:
        say(effect_text(scorer.rule_set, effect))
    if (effect.is_unusual or effect.untried) and not yes:
        doubt = "That is an unusual share." if effect.is_unusual else "Some could not be tried."
        confirm(
            f"{doubt} Push them anyway?",
            "Nothing was pushed. Try them with `shadow = true`, or push them as they are with --yes.",
        )
    pushed.push(scorer, author())
    print(f"Rule set {scorer.rule_set.id} is in force." if rule_set.rules else "No rules are in force now.")


@rules.command("list")
def list_(kafka: KafkaAddress = None, redis: RedisAddress = None, namespace: NamespaceName = None) -> None:
    """Show the pushed sets, the oldest first, and the rules in force."""
    from fraudline.namespaces import restore_control
    from fraudline.rules_text import pushes_text
    from stream.state.namespace import open_namespace
    from stream.state.rules import Rules

    restore_control(space := open_namespace(kafka=kafka, redis=redis, namespace=namespace))
    if pushes := Rules(space).pushes():
        in_force = next((push for push in reversed(pushes) if not push.rolled_back), None)
        print(pushes_text(pushes, in_force, space.workers()))
    else:
        name = space.settings.namespace
        say(f"Namespace {name} has no rules. `fraudline rules push TOML` puts some in force.")


@rules.command()
def rollback(kafka: KafkaAddress = None, redis: RedisAddress = None, namespace: NamespaceName = None) -> None:
    """Undo the latest push."""
    from scoring.scorer import Scorer
    from stream.state.namespace import open_namespace
    from stream.state.rule_check import served_bundles
    from stream.state.rules import Rules, under

    space = open_namespace(kafka=kafka, redis=redis, namespace=namespace)
    latest, earlier = (pushed := Rules(space)).way_back()
    if earlier:
        for model in served_bundles(space):
            under(Scorer(model), earlier)
    pushed.roll_back(latest)
    ids = [(push and push.rule_set.id) or "no rules" for push in (latest, earlier)]
    print("Rolled back from {} to {}.".format(*ids))
