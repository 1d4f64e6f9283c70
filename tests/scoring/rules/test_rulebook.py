"""What a rule reads and matches, and how a decision follows."""

import json
import re
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from features.clock import DAY
from features.errors import BadInput
from features.families.family import Past
from features.families.frauds import ConfirmedFrauds
from features.keys import key_of
from features.labels import Report
from features.values import conceal
from ingest.messages.decoder import Decoder
from scoring.bundle import load_bundle, with_profile, without_model
from scoring.decision import Matches, Policy, decide
from scoring.outputs import ACTIONS, Listed
from scoring.records import decode_record, encode_record
from scoring.rules.rule_set import Rule, RuleSet, read_rules
from scoring.rules.rulebook import action_codes
from scoring.scorer import Scorer
from scoring.step import Events, State, Step
from tests.features.test_expressions import ATOM, ROWS, formed, profile_of

FORMS = ["x > 0.1", "x <= 2", "y BETWEEN 0 AND 0.1", "x BETWEEN 2 AND -3", "x <> 0.1", "s <> 'ab'", "s > 'a'"]
CONDITION = st.recursive(
    st.one_of(ATOM, st.sampled_from([*FORMS, "x IN (-3, 2)", "x NOT IN (0.1)", "TRUE"])),
    lambda inner: formed(["({} AND {})", "({} OR {})", "(NOT ({}))", "({} OR {} OR y = 0)"], inner, inner),
    max_leaves=5,
)


def decided(rules, rows, labels=(), lists=None, **settings):
    """The records of these payments, as a worker with no model would store them."""
    rules = [rule if isinstance(rule, Rule) else Rule(str(n), rule, "review") for n, rule in enumerate(rules)]
    scorer = Scorer(without_model(profile := profile_of(**settings)), RuleSet(tuple(rules)))
    base = {"at": "2024-03-03T13:30:00Z", "amount": 10.5, "card": "c"}
    decoder = Decoder(profile, scorer.schema)
    decoded = decoder.transactions(
        [json.dumps(base | {"id": n} | row).encode() for n, row in enumerate(rows)]
    )
    assert not decoded.rejects
    step = Step(scorer, Events(decoded.rows, decoder.identities([]).rows, labels))
    outcome = step.run(State({}, Past(ConfirmedFrauds(profile)), lists or {}, lambda *_: []))
    return [decode_record(encode_record(record)) for _, record in outcome.decided]


def matches(condition, *rows, **options):
    return [record.flagged for record in decided([condition], rows, **options)]


@settings(max_examples=100)
@given(st.lists(CONDITION, min_size=3, max_size=3))
def test_a_rule_matches_where_duckdb_finds_it_true(conditions):
    table = duckdb.from_arrow(pa.Table.from_pylist([row | {"amount": 10.5} for row in ROWS]))
    query = ", ".join(re.sub(r"(?<![\w.])(\d[\d.]*)", r"\1::DOUBLE", own) for own in conditions)
    expected = [[str(n) for n, value in enumerate(row) if value] for row in table.select(query).fetchall()]
    records = decided(conditions, ROWS, numeric=["x", "y", "z z"])
    assert [list(record.decision("").rules) for record in records] == expected


def test_lists_come_first_then_the_first_rule_that_is_no_shadow_then_the_score():
    rules = [Rule("shadow", "", "decline", shadow=True), *(Rule(action, "", action) for action in ACTIONS)]
    block, allow = Listed("", "block", "", ""), Listed("", "allow", "", "")
    cases = [
        (0.1, "1000", [], "approve"),
        (0.9, "1000", [], "review"),
        (0.9, "1101", [], "approve"),
        (0.1, "0011", [], "review"),
        (0.1, "1001", [], "decline"),
        (0.9, "0001", [allow], "approve"),
        (0.1, "0100", [allow, block], "decline"),
    ]
    matched = Matches(np.array([[digit == "1" for digit in case[1]] for case in cases]), action_codes(rules))
    entries = [(row, entry) for row, case in enumerate(cases) for entry in case[2]]
    found = decide(
        np.array([case[0] for case in cases]), np.ones(len(cases)), Policy(0.5), entries, lambda _: matched
    )
    assert [ACTIONS[action] for action in found.actions] == [case[3] for case in cases]


def test_an_alert_names_the_rules_and_their_values_after_the_released_fields():
    rules = [
        Rule("watched", "amount > 1", "decline", shadow=True),
        Rule("busy", "cards > 1 AND country NOT IN ('DE', 'FR') AND score IS NULL", "decline"),
    ]
    signals = {"cards": {"distinct": "card", "by": ["device"], "within": "10m"}}
    rows = [{"card": card, "device": "d", "country": "BR"} for card in "ab"]
    quiet, declined = decided(rules, rows, signals=signals)
    version = RuleSet(tuple(rules)).id
    assert msgspec.json.encode(quiet.decision("0")).decode() == (
        f'{{"id":0,"score":null,"flagged":false,"revision":0,"model":"{quiet.model}",'
        f'"action":"approve","rules":["watched"],"rule_set":"{version}"}}'
    )
    alert = json.loads(declined.alert_message())
    assert quiet.alert is None and list(alert)[-5:] == ["fields", "action", "rules", "rule_set", "matches"]
    assert (alert["action"], alert["rules"]) == ("decline", ["watched", "busy"])
    assert alert["matches"][1]["values"] == {"cards": 2, "country": "BR", "score": None}
    assert [reason["text"] for reason in alert["reasons"]] == [
        'rule "busy": 2 different cards used device d in 10 minutes; country is BR; score is missing'
    ]


def test_a_block_entry_declines_with_no_rules():
    blocked = {key_of(profile_of(), "client", {"card": "c"}): Listed("e", "block", "", "")}
    records = decided([], [{}, {"card": "other"}], lists=blocked)
    assert [(record.action, record.rule_set) for record in records] == [("decline", ""), ("approve", "")]


def test_a_rule_reads_any_column_in_the_kind_that_it_needs():
    assert matches("ship <> bill", {"ship": "DE", "bill": "FR"}, {"ship": "DE", "bill": "DE"}, {}) == [
        1,
        0,
        0,
    ]
    assert matches("coupon IS NULL", {"coupon": "SALE"}, {"coupon": ""}) == [0, 1]
    assert matches("seller = 1234567891", {"seller": 1234567891}, {"seller": 1234567892}) == [1, 0]
    assert matches("bin LIKE '41%' AND bin > 415000", {"bin": 419999}, {"bin": 411111}) == [1, 0]
    assert matches("at - born < 60", {"born": "2024-03-03 13:29:30"}, {"born": "2024-01-01"}) == [1, 0]
    assert matches("vpn", {"vpn": True}, {"vpn": "false"}, {}, ignored=["vpn"]) == [1, 0, 0]
    splits = {"brand": {"column": "s", "pattern": r"^(\w+)"}}
    assert matches("brand = 'acme'", {"s": "acme 7"}, {"s": "other"}, splits=splits) == [1, 0]


@pytest.mark.parametrize(
    "value", ["high", [1], {"a": 1}, "x" * 2000, 1e300, "4.00012E+15"], ids=lambda v: str(v)[:12]
)
def test_a_value_that_a_rule_cannot_read_is_missing_and_no_dead_letter(value):
    rows = {"risk": value, "born": value, "note": value}, {"risk": 7}
    assert matches("risk > 5 OR at - born > 0 OR note = 'a'", *rows) == [0, 1]


def test_a_rule_reads_history_and_known_fraud():
    rows = [{"at": f"2024-03-0{day}"} for day in (1, 2, 4)]
    assert matches('"history:client:transactions" >= 1', *rows) == [0, 1, 1]
    reported = [("0", Report(True, 19785.0 * DAY))]
    assert matches('"known:client:frauds" > 0', *rows, labels=reported) == [0, 0, 1]


def test_a_secret_in_a_rule_is_kept_only_as_its_hash(monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "0123456789abcdef")
    when = "(pan IN (4111111111111111, ' 5500') OR email = 'o''neil@example.org')"
    when += " AND prefix(pan, 2) <> '34' -- 4111"
    secret = {"secret": ["pan", "email"]}
    stored = Scorer(without_model(profile_of(**secret)), RuleSet((Rule("r", when, "decline"),))).rule_set
    assert not re.search("4111|5500|neil", stored.rules[0].when)
    rows = [
        {"pan": "4111111111111111"},
        {"pan": "42424242", "email": "o'neil@example.org"},
        {"pan": "42424242"},
    ]
    records = decided(stored.rules, rows, **secret)
    assert [(record.flagged, record.rule_set) for record in records] == [
        (flag, stored.id) for flag in (1, 1, 0)
    ]
    assert json.loads(records[0].alert_message())["matches"][0]["values"] == {
        "pan": conceal("4111111111111111"),
        "email": None,
        "prefix(pan, 2)": "41",
    }


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("amount", "a value, and not a condition"),
        ("fraud = 1", "is the label"),
        ("s > 1 + 1", "where a text is expected"),
        ('"known:client:fraud" > 0', "nearest known name is `known:client:frauds`"),
        ("browser = 'a'", "identity column, which the profile reads not at all"),
        ("amount >", "cannot be read"),
        ("score > 95", "from 0 to 1"),
    ],
)
def test_a_wrong_condition_is_refused_with_its_rule(condition, message):
    with pytest.raises(BadInput, match=f'^Rule "0": .*{message}'):
        decided([condition], [{}], identity=["browser"], ignored=["browser"])


RULE = '[[rule]]\nname = "a"\nwhen = "x > 1"\naction = "Decline"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULE * 2, '2 rules named "a"'),
        (RULE.replace("Decline", "block"), 'rule 1: action is "block", expected one of approve'),
        (RULE + "shadwo = true", "rule 1: .*`shadwo`"),
        (RULE.replace("[[rule]]", "[[rules]]"), "has `rules`"),
        (RULE.replace("[[rule]]", "[rule]"), "a single table"),
        (RULE + "[signals]", "belong in the profile"),
        (RULE.replace('"a"', '"a;b"'), "no `;`"),
        (RULE.replace('"x > 1"', "x > 1"), "not valid TOML.*line 3"),
        (RULE * 1001, "limit is 1,000"),
        ("a = " + "[" * 100_000, "not valid TOML"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_wrong_file_is_refused_with_its_place(text, message):
    with pytest.raises(BadInput, match=f"^rules.toml.*{message}"):
        read_rules(text, "rules.toml")


def test_the_manuals_rules_fit_the_shop(shop):
    examples = re.findall(
        r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/rules.md").read_text(), re.S
    )
    scorer = Scorer(load_bundle(shop / "bundle"), read_rules("".join(examples), "docs"))
    assert len(scorer.rule_set.rules) == 4 and set(scorer.rulebook.columns) == {"card_id"}


def test_a_model_takes_more_signals_but_no_other_change(shop):
    bundle = load_bundle(shop / "bundle")
    profile = bundle.manifest.profile
    used = next(f.sources[0] for f in bundle.manifest.features if f.sources[0] in profile.signals)
    more = replace(
        profile.signals[used],
        within="3h",
        since=None,
        count="*",
        sum=None,
        mean=None,
        max=None,
        distinct=None,
    )
    assert (
        "more"
        in with_profile(
            bundle, replace(profile, signals=profile.signals | {"more": more})
        ).manifest.profile.signals
    )
    for change, message in [
        ({"signals": profile.signals | {used: more}}, "differs from that of model"),
        ({"horizon": "200d"}, "in horizon"),
        ({"derived": profile.derived | {"more": "totl * 2"}}, "reads `totl`"),
    ]:
        with pytest.raises(BadInput, match=message):
            with_profile(bundle, replace(profile, **change))
