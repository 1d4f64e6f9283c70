"""The rule sets that were pushed, and which is in force. The control topic has them, and Redis a copy."""

from typing import TYPE_CHECKING

import msgspec

from features.errors import BadInput
from scoring.rules.rule_set import NO_RULES, RuleSet
from stream.state.control import Control
from stream.state.namespace import Namespace

if TYPE_CHECKING:
    from scoring.scorer import Scorer

KEPT = 30
"""So many of the latest pushes can be listed, rolled back to, and used to revise a decision."""


class Push(msgspec.Struct, frozen=True):
    number: int
    at: float
    """Epoch seconds."""
    author: str
    rule_set: RuleSet
    columns: tuple[str, ...]
    """The names that were columns then. A signal that is dropped later must not pass for one."""
    rolled_back: bool = False
    format: int = 1

    @property
    def key(self) -> str:
        """Two people who push at once get one number, and both sets are kept."""
        return f"{self.number:09}:{self.rule_set.id}"


class Rules:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._stamp: str | None = None
        self._pushes: list[Push] = []

    def pushes(self, stamp: str | None = None) -> list[Push]:
        """The oldest first. With the checkpoint's control offset, they are read only if that has changed."""
        if stamp is None or stamp != self._stamp:
            self._stamp, stored = self._namespace.copy_of_control(self._namespace.keys.rules)
            pushes = (msgspec.json.decode(push, type=Push) for push in stored)
            self._pushes = sorted(pushes, key=lambda push: push.key)
        return self._pushes

    def standing(self, stamp: str | None = None) -> list[Push]:
        """Of which the last is in force, and the one before is the way back."""
        return [push for push in self.pushes(stamp) if not push.rolled_back]

    def in_force(self, stamp: str | None = None) -> RuleSet:
        return standing[-1].rule_set if (standing := self.standing(stamp)) else NO_RULES

    def applied(self, scorer: Scorer, stamp: str | None = None) -> Scorer:
        """The scorer with the rules in force. Raises BadInput if they do not fit its model."""
        standing = self.standing(stamp)
        return under(scorer, standing[-1]) if standing else scorer.with_rules(NO_RULES)

    def named(self, id_: str) -> RuleSet:
        """Raises BadInput if it is no longer kept."""
        for rule_set in (NO_RULES, *(push.rule_set for push in self.pushes())) if id_ else (NO_RULES,):
            if rule_set.id == id_:
                return rule_set
        raise BadInput(f"Rule set {id_} is no longer kept.")

    def push(self, scorer: Scorer, author: str) -> None:
        """Puts the scorer's rules in force. Returns once Kafka has them."""
        (control := Control(self._namespace)).catch_up()
        earlier, columns = self.pushes(), tuple(scorer.rulebook.columns)
        push = Push(
            earlier[-1].number + 1 if earlier else 1, self._namespace.now(), author, scorer.rule_set, columns
        )
        # The one that was in force stays, however many were rolled back after it.
        way_back = self.standing()[-1:]
        dropped = [old.key for old in earlier[: 1 - KEPT] if old not in way_back]
        control.set_rules({push.key: msgspec.json.encode(push), **dict.fromkeys(dropped)})

    def way_back(self) -> tuple[Push, Push | None]:
        """The push in force, and the one that a rollback would bring back, if any came before it."""
        Control(self._namespace).catch_up()
        if not (standing := self.standing()):
            raise BadInput("No rules are in force, so there is nothing to roll back.")
        if len(standing) == 1 and len({push.number for push in self._pushes}) < self._pushes[-1].number:
            raise BadInput("The earlier rule sets are no longer kept. Push the one that you want.")
        return standing[-1], standing[-2] if len(standing) > 1 else None

    def roll_back(self, push: Push) -> None:
        undone = msgspec.structs.replace(push, rolled_back=True)
        Control(self._namespace).set_rules({push.key: msgspec.json.encode(undone)})


def under(scorer: Scorer, push: Push) -> Scorer:
    """The scorer with a pushed set. Raises BadInput if that does not fit its model."""
    if push.rule_set.id == scorer.rule_set.id:
        return scorer
    try:
        ruled = scorer.with_rules(push.rule_set)
        ruled.rulebook.check_columns(push.columns.__contains__, (), "under its profile")
    except BadInput as error:
        raise BadInput(
            f"Model {scorer.manifest.id} cannot be served with rule set {push.rule_set.id}. {error} "
            "Push rules that fit it first, or keep what they read in its profile."
        ) from None
    return ruled
