"""Expressions mean what they mean in SQL, and a wrong one is refused with its place."""

import json
import re
import tomllib
from pathlib import Path

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from features.catalog import Catalog
from features.errors import BadInput
from features.labels import LabelFeed
from features.profile import Profile, load_profile
from ingest.messages.decoder import Decoder
from scoring.backtest import Backtest

SETTINGS = {"id": "id", "time": "at", "time_format": "datetime", "amount": "amount", "label": "fraud"}
SETTINGS |= {"partition_key": "card", "client": ["card"], "categorical": ["s", "t"]}


def profile_of(**more):
    return msgspec.convert(SETTINGS | more, Profile)


def derive(expression, rows, **more):
    profile = profile_of(derived={"result": expression}, **more)
    base = {"at": "2024-03-03T13:30:00Z", "amount": 10.5, "card": "c"}
    messages = [json.dumps(base | {"id": at} | row).encode() for at, row in enumerate(rows)]
    catalog = Catalog(profile, profile.schema())
    decoded = Decoder(profile, catalog.schema).transactions(messages)
    assert not decoded.rejects
    observed = Backtest(catalog, LabelFeed(None)).observe(decoded.rows, np.zeros(len(rows), np.float32))
    values = catalog.read(observed)
    return [catalog.value(values, observed.rows.vocabulary, row, "result") for row in range(len(rows))]


def formed(forms, *parts):
    return st.builds(str.format, st.sampled_from(forms), *parts)


TEXT = st.sampled_from(
    ["s", "t", "'ab'", "'b%'", "upper(s)", "coalesce(s, t)", "(s || t)", "nullif(s, 'ab')"]
)
LEAF = st.sampled_from(["x", "y", '"z z"', "amount", "0.1", "2", "-3", "length(t)", "nullif(1, 1)"])
NUMBER_FORMS = ["({} + {})", "({} - {})", "({} * {})", "({} / nullif({}, 0))", "coalesce({}, {})"]
NUMBER_FORMS += ["least({}, {})", "greatest({}, {})", "abs({}) * floor({})", "(-({}))"]
NUMBER = st.recursive(LEAF, lambda inner: formed(NUMBER_FORMS, inner, inner), max_leaves=3)
COMPARISONS = ["{} = {}", "{} <> {}", "{} < {}", "{} >= {}", "{} IS NULL", "{} IS NOT NULL"]
ATOM = st.one_of(
    formed([*COMPARISONS, "{} IN (2, 0.1)", "{} NOT IN (2, NULL)", "{} NOT BETWEEN {} AND 2"], LEAF, LEAF),
    formed(
        [*COMPARISONS, "{} IN ('ab', 'B')", "{} NOT IN ('b%')", "{} LIKE '_b%'", "{} NOT LIKE '%*'"],
        TEXT,
        TEXT,
    ),
)
CONDITION = st.recursive(
    ATOM, lambda inner: formed(["({} AND {})", "({} OR {})", "(NOT ({}))"], inner, inner), max_leaves=4
)
CASE = formed(
    ["CASE WHEN {0} THEN {1} END", "CASE WHEN {0} THEN {1} WHEN x > 1 THEN 7 ELSE y END"], CONDITION, NUMBER
)
ROWS = [
    {"x": x, "y": y, "z z": y and -y, "s": s, "t": t}
    for x, s in ((None, "ab"), (0.1, None), (2, "b%"), (-3, "a*"))
    for y, t in ((None, None), (0.1, "ab"), (0, "B"))
]


@settings(max_examples=300)
@given(st.one_of(NUMBER, CONDITION, CASE, TEXT))
def test_an_expression_agrees_with_duckdb_missing_values_included(expression):
    table = pa.Table.from_pylist([row | {"amount": 10.5} for row in ROWS])
    query = duckdb.from_arrow(table).select(re.sub(r"(?<![\w.])(\d[\d.]*)", r"\1::DOUBLE", expression))
    expected = [
        value if value is None or isinstance(value, str) else float(value) for (value,) in query.fetchall()
    ]
    close = [pytest.approx(v, rel=1e-6, abs=1e-9) if isinstance(v, float) else v for v in expected]
    assert derive(expression, ROWS) == close


@pytest.mark.parametrize(
    ("expression", "row", "expected"),
    [
        ("at - opened", {"opened": "2024-03-03T13:29:59Z"}, 1),
        ("at - opened", {"opened": "03.03.2024 12:30"}, 3600),
        ("at - opened", {"opened": 1709472540}, 60),
        ("at - opened", {"opened": 1709472540000}, 60),
        ("at - opened", {"opened": 20240303}, 48600),
        ("at - opened", {"opened": "0000-00-00 00:00:00"}, None),
        ("at - opened", {}, None),
        ("at - least(opened, at)", {"opened": "2024-03-03T13:29:00Z"}, 60),
        ('at - "user:since"', {"user:since": "2024-03-03T13:29:00Z"}, 60),
        ("x - y", {"x": 1709472570, "y": 1709472540}, 30),
        ("x = amount", {"x": 123456.78, "amount": 123456.78}, 1),
        ("(timestamp(opened) - born) / 86400", {"opened": "1970-01-02", "born": "1969-12-30"}, 3),
        ("at >= '2024-03-03 13:30' AND at - 60 < '2024-03-04'", {}, 1),
        ("hour(at) * 10 + weekday(at)", {}, 137),
        ("round(distance(lat, long, 48.8566, 2.3522))", {"lat": 52.52, "long": 13.405}, 877),
        ("domain(email)", {"email": "Ana@Example.ORG"}, "example.org"),
        ("network(ip)", {"ip": "10.1.2.3"}, "10.1.2.0/24"),
        ("network(ip, 32)", {"ip": "2001:db8:1::7"}, "2001:db8::/32"),
        ("network(ip)", {"ip": "unknown"}, None),
        ("prefix(pan, 6)", {"pan": "4111 1111 1111 1111"}, "411111"),
        ("amount / x", {"x": 0}, None),
        ("ln(x)", {"x": -1}, None),
        ("round(x) + 7 % 4", {"x": -2.5}, 0),
        ("s = 315 AND t = TRUE", {"s": "315.0", "t": "true"}, 1),
        ("CASE s WHEN 'a' THEN 'first' ELSE 'other' END", {"s": "a"}, "first"),
        ("order.country = 'DE'", {"order": {"country": "DE"}}, 1),
        ('"history:client:transactions" + 1', {}, 1),
    ],
)
def test_functions_and_dates(expression, row, expected):
    assert derive(expression, [row]) == [expected]


def test_a_long_code_is_compared_with_all_its_digits():
    rows = [{"seller": 1234567891}, {"seller": 1234567892}]
    assert derive("seller = 1234567891", rows, coded=["seller"]) == [1, 0]


def test_a_secret_gives_only_its_harmless_parts(monkeypatch):
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "0123456789abcdef")
    rows, secret = [{"pan": 4111111111111111, "email": "ana@example.org"}], {"secret": ["pan", "email"]}
    assert derive("prefix(pan, 6) || domain(email)", rows, **secret) == ["411111example.org"]
    assert derive("email = 'ana@example.org'", rows, **secret) == [1]
    assert re.fullmatch("#[0-9a-f]{20}", derive("coalesce(pan, email)", rows, **secret)[0])
    assert derive("coalesce(email, pan) = 'ana@example.org'", rows, **secret) == [1]
    assert derive("prefix(pan, 8)", [{"pan": 12345678}], **secret) == ["1234"]
    assert derive("network(pan, 32)", [{"pan": "10.1.2.3"}], **secret) == ["10.1.2.0/24"]
    refused = ["prefix(pan, 16)", "lower(email)", "email LIKE 'a%'", "pan > '4'", "pan = s", "pan || s"]
    for expression in [*refused, "prefix(coalesce(pan, email), 6)"]:
        with pytest.raises(msgspec.ValidationError, match="is secret"):
            derive(expression, rows, **secret)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            '[derived]\na = "distanse(1, 2, 3, 4)"',
            "derived.a: there is no function `distanse`.*is `distance`",
        ),
        ('[derived]\na = "amount +* 2"', "derived.a: it cannot be read at"),
        ('[derived]\na = "s = \'x"', "never closed"),
        ('[derived]\na = "s + 1"', "`s` is a text, where a number is expected"),
        ('[derived]\na = "(SELECT 1)"', "derived.a: "),
        ('[derived]\na = "1; 2"', "derived.a: "),
        ('[derived]\na = "amount 2"', "derived.a: "),
        ('[derived]\na = "fraud = 1"', "`fraud` is the label"),
        ('[derived]\na = "b"\nb = "a + 1"', "reads . reads ., so none"),
        ('[derived]\namount = "1"', "the name amount is taken"),
        (
            "[derived]\na = '\"history:client:transaction\"'",
            "nearest known name is `history:client:transactions`",
        ),
        ("[derived]\na = '\"known:client:frauds\"'", "is not known"),
        (f'[derived]\na = "{"(" * 2000}1{")" * 2000}"', "nested deeper than 24"),
        (f'[derived]\na = "{"-".join("1" * 4000)}"', "nested deeper than 24"),
        (f'[derived]\na = "{"NOT " * 30}1"', "nested deeper than 24"),
        (f'[derived]\na = "{"1" * 10_001}"', "longer than 10,000"),
        ('[signals]\na = { count = "*", sum = "amount", by = ["s"] }', "signals.a needs one of"),
        ("[derived]\na = \"s <> ''\"", "IS NOT NULL"),
        ('[signals]\na = { count = "*", by = ["s"], window = "1h" }', "signals.a: .*`window`"),
        ('[signals]\na = { count = "*", by = ["lower(s)"] }', r"signals.a.by takes names.*\[derived\]"),
        ('[signals]\na = { count = "*", by = [] }', "signals.a.by needs"),
        ('[signals]\na = { count = "*", by = ["s"], within = "1y" }', "signals.a.within: .*not a duration"),
        ('[signals]\na = { count = "*", by = ["s"], within = "200d" }', "up to the profile's horizon"),
        ('[signals]\na = { sum = "s", by = ["t"] }', "signals.a.sum: `s` is a text"),
        ('[signals]\na = { count = "*", by = ["s"], where = "amount <" }', "signals.a.where: "),
        (
            "[signals]\n" + "".join(f'a{n} = {{ count = "*", by = ["s"] }}\n' for n in range(201)),
            "200 signals",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_a_wrong_expression_is_refused_when_the_profile_loads(tmp_path, lines, message):
    path = tmp_path / "shop.toml"
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in SETTINGS.items()) + lines)
    with pytest.raises(BadInput, match=message):
        load_profile(path)


def test_the_manuals_example_is_a_valid_profile():
    (example,) = re.findall(
        r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/signals.md").read_text(), re.S
    )
    profile = profile_of(time="created_at", **tomllib.loads(example))
    assert profile.definitions.columns("spent_on_network") == ["ip"]


def test_a_name_that_the_file_lacks_is_refused_with_the_nearest():
    profile = profile_of(signals={"small": {"count": "*", "by": ["s"], "where": "amont < 5"}})
    with pytest.raises(BadInput, match=r"signals.small reads `amont`, which shop.csv lacks.*is `amount`"):
        profile.definitions.check_columns(["id", "at", "amount", "s"], "shop.csv")


def test_a_date_that_cannot_be_read_is_a_dead_letter_that_names_it():
    profile = profile_of(derived={"age": "at - opened"})
    message = json.dumps({"id": 1, "at": "2024-03-03", "amount": 1, "opened": "yesterday"}).encode()
    (reject,) = Decoder(profile, profile.schema()).transactions([message]).rejects.values()
    assert reject.reason.startswith('opened is "yesterday", expected a date')
