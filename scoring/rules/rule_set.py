"""A rules file, as it is written and stored. See docs/rules.md."""

import hashlib
import tomllib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from features.errors import BadInput
from features.profile import read_text
from scoring.outputs import ACTIONS, Action

MAX_RULES = 1000
MAX_NAME = 100
MAX_BYTES = 800_000
"""A set must fit one Kafka message."""
SEPARATOR = ";"
"""Between the names in a CSV cell."""


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    when: str
    action: Action
    shadow: bool = False
    """It records its matches, and decides nothing."""

    def __post_init__(self) -> None:
        if not (0 < len(self.name.strip()) <= MAX_NAME and self.name.isprintable()) or SEPARATOR in self.name:
            raise ValueError(f"a name takes 1 to {MAX_NAME} characters on one line, and no `{SEPARATOR}`")


class RuleSet(msgspec.Struct, frozen=True, dict=True):
    rules: tuple[Rule, ...] = ()

    @cached_property
    def id(self) -> str:
        """Its version: a hash of its rules, or empty if it has none."""
        return hashlib.sha256(msgspec.json.encode(self.rules)).hexdigest()[:8] if self.rules else ""


NO_RULES = RuleSet()


def load_rules(path: Path) -> RuleSet:
    return read_rules(read_text(path), str(path))


def read_rules(text: str, name: str) -> RuleSet:
    """Checks a rules file's form, and not yet its conditions. Raises BadInput that starts with `name`."""
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{name} is not valid TOML: {error}.") from None
    tables = document.pop("rule", [])
    if document or not isinstance(tables, list):
        found = f"`{min(document)[:60]}`" if document else "`rule` as a single table"
        cure = " Derived columns and signals belong in the profile." * bool(
            {"derived", "signals"} & {*document}
        )
        raise BadInput(f"{name} has {found}, and a rules file holds only tables headed [[rule]].{cure}")
    return rule_set_of(tables, name)


def rule_set_of(tables: Sequence[object], name: str) -> RuleSet:
    if len(tables) > MAX_RULES:
        raise BadInput(f"{name} has {len(tables):,} rules, and the limit is {MAX_RULES:,}.")
    rules = tuple(_rule(table, f"{name}, rule {number}") for number, table in enumerate(tables, 1))
    for repeated, count in Counter(rule.name for rule in rules).most_common(1):
        if count > 1:
            raise BadInput(f'{name} has {count} rules named "{repeated}". Give each its own name.')
    if (size := len(msgspec.json.encode(rules))) > MAX_BYTES:
        raise BadInput(f"The rules of {name} take {size:,} bytes, and the limit is {MAX_BYTES:,}.")
    return RuleSet(rules)


def _rule(table: object, place: str) -> Rule:
    if isinstance(table, dict) and isinstance(action := table.get("action"), str):
        table = table | {"action": action.strip().lower()}
        if table["action"] not in ACTIONS:
            raise BadInput(f'{place}: action is "{action[:60]}", expected one of {", ".join(ACTIONS)}.')
    try:
        rule = msgspec.convert(table, Rule)
    except msgspec.ValidationError as error:
        raise BadInput(f"{place}: {error}. A rule has a name, when, action and perhaps shadow.") from None
    return msgspec.structs.replace(rule, name=rule.name.strip(), when=rule.when.strip())
