"""The rules in force, and a draft. One is saved only after the analyst has seen what it would do."""

from functools import partial

import msgspec
from aiohttp import web
from yarl import URL

from features.errors import BadInput, Failure
from features.profile import Profile
from review import backtests
from review.pages.lists import check_secret_key
from review.payments import NO_ARCHIVE
from review.store import cases, trail
from review.store.overview import rule_counts
from review.store.verdicts import Conflict
from review.tasks import Task
from review.visit import Visit, redirect
from scoring.outputs import Alert
from scoring.rules.rule_set import RuleSet, rule_set_of
from scoring.scorer import Scorer
from stream.messages import decode_alert
from stream.state import rule_check
from stream.state.control import Control
from stream.state.rules import Rules


def show_rules(visit: Visit) -> web.Response:
    desk, standing = visit.desk, Rules(visit.desk.namespace).standing()
    with desk.database.read() as db:
        alerts = rule_counts(db)

    push, live = standing[-1] if standing else None, Task(failure=NO_ARCHIVE)
    if push and desk.settings.archive:
        live = desk.tasks.get(("live", push.key), partial(backtests.live_outcomes, desk))
    return visit.render("rules.html", push=push, alerts=alerts, live=live.result, lack=live.failure)


def draft_rule(visit: Visit) -> web.Response:
    """`replacing` names a rule in force that the draft takes the place of."""
    in_force = Rules(visit.desk.namespace).in_force()
    typed = _typed(visit, in_force)

    def form(error: BadInput | None = None, **shown: object) -> web.Response:
        return visit.render("rule.html", error, typed=typed, **shown)

    if not (visit.form or visit.given("trying")):
        return form()
    try:
        scorer, place = _with_draft(visit, in_force, typed)
        typed["when"] = scorer.rule_set.rules[place].when  # With hashes for the values of secrets.
        checked = scorer.rule_set.id
        if visit.form and not (visit.given("save") and visit.given("checked") == checked):
            origin = {name: visit.given(name) for name in ("replacing", "alert", "value")}
            return redirect(str(URL("/rules/new").with_query(typed | origin | {"trying": "1"})))
        if visit.form:
            return _save(visit, scorer, place, in_force)
        trying = partial(backtests.try_rules, visit.desk, scorer, in_force)
        tried = visit.desk.tasks.get(("draft", checked, in_force.id, scorer.manifest.id), trying)
    except BadInput as error:
        return form(error)
    return form(tried=tried.result, refusal=tried.failure, checked=checked, place=place)


def _typed(visit: Visit, in_force: RuleSet) -> dict[str, str]:
    if visit.form or visit.given("trying"):
        return {name: visit.text(name) for name in ("name", "when", "action")}
    for rule in (rule for rule in in_force.rules if rule.name == visit.given("replacing")):
        return {"name": rule.name, "when": rule.when, "action": rule.action}
    with visit.desk.database.read() as db:
        source = cases.alert_of(db, visit.given("alert"))
    if source and source["body"]:
        when = _like(visit.profile, decode_alert(source["body"]))
        return {"name": f"like case {source['case_id']}", "when": when, "action": "review"}
    column = visit.given("column")
    return {
        "name": "",
        "when": _equals(visit.profile, column, visit.given("value")) if column else "",
        "action": "review",
    }


def _like(profile: Profile, alert: Alert) -> str:
    """The counts that raised its score, or else its client."""
    counting = {
        name for name, own in profile.definitions.signals.items() if own.measure in ("count", "distinct")
    }
    high = [
        f"{_name(reason.feature)} >= {reason.value:g}"
        for reason in alert.reasons
        if reason.feature in counting and isinstance(reason.value, float) and reason.value > 1
    ]
    parts = (part for part in profile.client if part in alert.fields and part in profile.entity_columns)
    return " AND ".join(high[:2] or [_equals(profile, part, alert.fields[part]) for part in parts])


def _name(name: str) -> str:
    return name if name.isidentifier() else '"{}"'.format(name.replace('"', '""'))


def _equals(profile: Profile, column: str, value: str) -> str:
    is_number = not profile.is_text(column) and value.replace(".", "", 1).removeprefix("-").isdecimal()
    return "{} = {}".format(_name(column), value if is_number else "'{}'".format(value.replace("'", "''")))


def _with_draft(visit: Visit, in_force: RuleSet, typed: dict[str, str]) -> tuple[Scorer, int]:
    """A new rule comes last. It is not in shadow here, so that its effect shows."""
    tables = [msgspec.structs.asdict(rule) for rule in in_force.rules]
    names = [rule.name for rule in in_force.rules]
    place = names.index(old) if (old := visit.given("replacing")) in names else len(tables)
    tables[place : place + 1] = [typed]
    if visit.profile.secret:
        check_secret_key(visit)
    return _scorer(visit, rule_set_of(tables, "The set")), place


def _scorer(visit: Visit, rule_set: RuleSet) -> Scorer:
    """Raises BadInput unless the rules fit every model that is served."""
    if not (bundles := rule_check.served_bundles(visit.desk.namespace)):
        raise Failure("Rules need the workers' profile, and no worker has run in this namespace.")
    return [Scorer(bundle, rule_set) for bundle in bundles][-1]


def _save(visit: Visit, scorer: Scorer, place: int, in_force: RuleSet) -> web.Response:
    rules, shadow = list(scorer.rule_set.rules), visit.given("save") != "force"
    rule = rules[place] = msgspec.structs.replace(rules[place], shadow=shadow)
    where = "in shadow" if shadow else "in force"
    what = f"saved the rule “{rule.name}” {where}: {rule.action} when {rule.when}"
    return _push(visit, scorer.with_rules(RuleSet(tuple(rules))), in_force.id, what)


def remove_rule(visit: Visit) -> web.Response:
    in_force, name = Rules(visit.desk.namespace).in_force(), visit.given("name")
    for rule in (rule for rule in in_force.rules if rule.name == name):
        others = RuleSet(tuple(other for other in in_force.rules if other is not rule))
        what = f"removed the rule “{name}”: {rule.action} when {rule.when}"
        return _push(visit, _scorer(visit, others), in_force.id, what)
    raise Conflict("Someone has removed that rule already.")


def _push(visit: Visit, scorer: Scorer, before: str, what: str) -> web.Response:
    rules, author = Rules(visit.desk.namespace), visit.author
    Control(visit.desk.namespace).catch_up()  # Before the transaction, so that an outage holds up no verdict.
    with visit.desk.database.write() as db:
        if rules.in_force().id != before:
            raise Conflict("Nothing was saved, because someone has just changed the rules. Try again.")
        source = cases.alert_of(db, visit.given("alert"))
        done = trail.record(
            db, author, "rule", what, cases=[source["case_id"]] if source and source["case_id"] else []
        )
        rules.push(scorer, author)
    return redirect(f"/rules?done={done}")
