import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from features.families.family import Past
from features.families.frauds import ConfirmedFrauds
from features.keys import key_of
from features.observed import Observed
from features.profile import Profile, load_profile
from features.values import conceal
from ingest.messages.decoder import Decoder
from scoring.bundle import load_bundle
from scoring.scorer import Scorer
from stream.state.lists import Lists
from tests.review.made_up import alert, store
from tests.stream.archive.reading import payment

CARD = "/lists/new?key=card1"


@pytest.fixture
def lists(desk):
    desk.profile = load_profile()
    return Lists(desk.namespace)


def enter(visitor, card, path=CARD, **form):
    return visitor.post(path, **{"part:card1": card, "reason": "Card testing"} | form)


def test_only_the_values_that_were_previewed_are_saved(lists, ana):
    checked = enter(ana, "9633").value("checked")
    enter(ana, "9634", checked=checked)
    assert lists.entries() == []
    enter(ana, "9633.0", checked=checked, lifetime=3600)
    [entry] = lists.entries()
    assert (entry.action, entry.author, entry.reason) == ("block", "Ana", "Card testing")
    assert entry.value == key_of(load_profile(), "card1", {"card1": "9633"})
    assert entry.expires == pytest.approx(time.time() + 3600, abs=300)
    assert "on the block list for 1 hour Card testing" in ana.get("/audit").text


def test_an_entry_is_not_overruled_unawares(lists, ana, ben):
    checked = enter(ana, "9633").value("checked")
    enter(ana, "9633", checked=checked)
    refusal = enter(ben, "9633", f"{CARD}&action=allow", checked=checked)
    assert "Ana has already put card1 9633 on the block list" in refusal.text
    [entry] = lists.entries()
    assert [visitor.post("/lists", entry=entry.id).status for visitor in (ben, ana)] == [200, 409]


def test_a_wrong_value_is_named_and_the_form_is_kept(lists, ana):
    refusal = enter(ana, "96x3")
    assert (refusal.status, refusal.value("part:card1")) == (400, "96x3")
    assert "card1 cannot be right: expected a number" in refusal.text


def test_a_case_fills_in_the_values(lists, database, ana):
    store(database, alert(1, 9633))
    form = ana.get("/lists/new?alert=1")
    assert [form.value(f"part:{part}") for part in ("card1", "addr1", "day-D1")] == ["9633", "315", "12"]


def test_analysts_who_save_at_once_do_not_both_succeed(lists, ana, ben):
    checked = enter(ana, "9633").value("checked")
    with ThreadPoolExecutor() as pool:
        paths = [CARD, f"{CARD}&action=allow"] * 3
        list(pool.map(lambda who, path: enter(who, "9633", path, checked=checked), [ana, ben] * 3, paths))
    assert len(lists.entries()) == 1


def test_no_list_changes_without_its_line_in_the_trail(lists, database, ana):
    enter(ana, "1", checked=enter(ana, "1").value("checked"))
    [entry] = lists.entries()
    with database.write() as db:
        db.execute("PRAGMA query_only = ON")
    assert enter(ana, "2", checked=enter(ana, "2").value("checked")).status == 503
    assert ana.post("/lists", entry=entry.id).status == 503
    assert lists.entries() == [entry]


def test_a_typed_secret_is_concealed_with_the_workers_key_only(desk, database, ana, monkeypatch):
    number, path = "4000001234567899", "/lists/new"
    roles = {"id": "id", "time": "at", "time_format": "datetime", "amount": "sum", "label": "bad"}
    profile = Profile(**roles, client=("pan",), partition_key="pan", secret=("pan",))
    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "the key of the workers")
    desk.namespace.claim(profile)
    hidden = conceal(number)

    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "some other long key")
    desk.profile = desk.namespace.profile()
    assert "is not the workers'" in ana.post(path, **{"part:pan": number}, reason="Stolen").text

    monkeypatch.setenv("FRAUDLINE_SECRET_KEY", "the key of the workers")
    desk.profile = desk.namespace.profile()
    preview = ana.post(path, **{"part:pan": number}, reason="Stolen")
    assert preview.value("part:pan") == hidden
    saved = ana.post(path, **{"part:pan": hidden}, reason="Stolen", checked=preview.value("checked"))
    assert f"put pan {hidden} on the block list" in saved.text
    assert [e.value for e in Lists(desk.namespace).entries()] == [key_of(profile, "client", {"pan": number})]
    assert number not in preview.source + saved.source + ana.get("/audit.csv").source

    store(database, alert("t-1", time="2018-06-15T14:05:09Z", fields={"pan": hidden}))
    assert ana.get("/lists/new?alert=t-1").value("part:pan") == hidden
    searched = ana.post("/search", q=f"{number} 100.00")
    assert searched.cases == [1] and number not in searched.url + searched.source
    assert ana.get(f"/?q=%23{hidden[1:]}").cases == [1]
    assert "2018-06-15 14:05:09" in ana.get("/cases/1").text
    assert "From 2018-06-15 14:00:00: 1 alert" in ana.get("/overview").text


def test_an_allow_under_a_wider_block_is_refused(lists, ana):
    enter(ana, "9633", checked=enter(ana, "9633").value("checked"))
    client = {"part:addr1": "315", "part:day-D1": "12"}
    assert "Ana has blocked card1 9633" in enter(ana, "9633", "/lists/new?action=allow", **client).text
    assert enter(ana, "9634", "/lists/new?action=allow", **client).status == 200


def test_any_key_column_can_be_blocked_on_its_own(lists, ana, bundle_path):
    form = {"key": "only addr1", "part:addr1": ["315", "204.0"], "reason": "A mule's"}
    ana.post("/lists/new", **form, checked=ana.post("/lists/new", **form).value("checked"))
    scorer = Scorer(load_bundle(bundle_path))
    messages = [
        json.dumps(payment(n, card1=n, addr1=own)).encode() for n, own in enumerate([315, 316, None, 204])
    ]
    rows = Decoder(scorer.profile, scorer.schema).transactions(messages).rows
    observed = scorer.catalog.advance(
        Observed(rows, scorer.catalog.keys.of(rows)), Past(ConfirmedFrauds(scorer.profile))
    )
    listed = scorer.score(observed, lists.in_force("now")).decisions.listed
    assert {row: entry.key for row, entry in listed.items()} == {0: "addr1 315", 3: "addr1 204"}
