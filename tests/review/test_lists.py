import time

import pytest

from features.keys import key_of
from features.profile import load_profile
from stream.clients.lists import Lists
from tests.review.made_up import alert, store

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
