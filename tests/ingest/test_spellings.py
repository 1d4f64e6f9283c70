"""A worker finds a column under any spelling that a file may give it."""

import tracemalloc

import pytest

from features.labels import Report
from ingest.messages.decoder import Decoder
from ingest.messages.tabulating import Tabulator
from tests.ingest import shop
from tests.ingest.test_decoding import read, sent

PROFILE = shop.profile()
ORDER = {
    "order_id": "A-1",
    "paid_at": "2024-01-01T00:00:05Z",
    "amount": 20,
    "customer": "c",
    "shop.terminal": "t1",
    "item_count": 3,
}
EXPECTED = ORDER | {"paid_at": 1704067205}
SPELLINGS = [str.upper, str.title, lambda name: name.replace("_", "").replace(".", "_"), " {} ".format]


def decoder():
    return Decoder(PROFILE, PROFILE.schema(["item_count"]))


def spelled(fields, spell):
    return sent({spell(name): value for name, value in fields.items()})


@pytest.mark.parametrize("usual", [str, *SPELLINGS])
def test_any_spelling_reads_alike_whichever_is_usual(usual):
    own = decoder()
    own.transactions([spelled(ORDER, usual)] * 50)
    assert own.transactions.__self__._order.reader(spelled(ORDER, usual))
    for spell in [*SPELLINGS, str] * 2:
        assert read(own, spelled(ORDER, spell)) == EXPECTED
        own.transactions([spelled(ORDER, spell)] * 50)


def test_nested_fields_identities_and_labels_are_found_in_any_spelling():
    own = decoder()
    for _ in range(2):
        assert read(own, sent(ORDER, SHOP=None)) == EXPECTED
        assert read(own, sent(ORDER, ["shop.terminal"], SHOP={"Terminal": "t1"})) == EXPECTED
    late = Decoder(PROFILE, PROFILE.identity_schema)
    rows = late.identities([spelled({"order_id": 1, "id_01": -5}, str.upper)]).rows
    assert (rows.ids, rows.number("id_01").tolist()) == (["1"], [-5])
    label = {"OrderId": 1, "FRAUD": 1, "Source": "bank", "reportedAt": "1970-01-02"}
    assert late.label(sent(label)) == ("1", Report(True, 86400, "bank"))


@pytest.mark.parametrize(
    "fields",
    [
        {"ITEM_COUNT": 9, "item_count": 3},
        {"item_count": None, "ITEM_COUNT": 3},
        {"itemCount": "", "ITEM_COUNT": 3},
        {"itemCount": 3, "ITEM_COUNT": 3},
    ],
)
def test_the_profiles_own_spelling_wins_unless_it_is_empty(fields):
    message, own = sent(ORDER | fields, {"item_count"} - fields.keys()), decoder()
    for _ in range(2):
        assert read(own, message) == EXPECTED
        own.transactions([message] * 50)
    archived = Tabulator(shop.profile(numeric=["item_count"]), True, ()).decode([message]).rows
    assert archived.number("item_count").tolist() == [3]


def test_two_other_spellings_that_disagree_are_refused():
    (reject,) = (
        decoder().transactions([sent(ORDER, ["item_count"], itemCount=1, ITEM_COUNT=2)]).rejects.values()
    )
    assert "itemCount and ITEM_COUNT could both be item_count" in reject.reason


def test_ever_new_fields_take_bounded_memory():
    own = decoder()
    tracemalloc.start()
    for batch in range(60):
        own.transactions([sent(ORDER | {f"{batch}-{at}".ljust(150, "x"): 1 for at in range(1000)})])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 4_000_000
    assert read(own, spelled(ORDER, str.upper)) == EXPECTED
