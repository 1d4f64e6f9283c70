"""Every figure and export equals a count made here, also in a database of the released version."""

import subprocess
import sys
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from features.labels import CHARGEBACK, Report
from features.profile import load_profile
from review.period import Period
from review.store import queue, reports
from review.store.cases import Unalerted, add_unalerted, put_in_case
from review.store.database import Database, set_fact
from review.store.overview import overview
from tests.released import released_folder
from tests.review.keyboard import go, sign_in, visit
from tests.review.made_up import alert, store
from tests.review.visitor import exported


def ids(visitor, query):
    return [row["id"] for row in exported(visitor, f"/alerts.csv?{query}")]


def figure(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def unflagged(id_, amount):
    return Unalerted(str(id_), 90_000, amount, 0.01, "m1", flagged=False)


def label(database, id_, report, payment=None):
    with database.write() as db:
        reports.take_in_labels(db, [(str(id_), report)])
        reports.note_looked_at(db, reports.to_look_at(db), {str(id_): payment} if payment else {}, 0)


def test_exports_and_filters_go_by_each_payment(database, ana):
    store(database, *(alert(n, "a", 60 * n) for n in (1, 2, 3)), alert(4, "b", 170))
    assert ana.get("/?amount=175").cases == [1] and ana.get("/?amount=200").cases == []
    ana.judge(1, "fraud", 1, 3)
    ana.judge(1, "legitimate", 2)
    store(database, alert(5, "a", 10), alert(6, "a", action="decline"))
    statuses = {"fraud": ["1", "3"], "legitimate": ["2"], "open": ["4", "5"], "declined": ["6"]}
    assert {status: ids(ana, f"status={status}") for status in statuses} == statuses
    assert ids(ana, "status=fraud&q=a") == ["1", "3"]
    assert ids(ana, "status=fraud&amount=100") == ids(ana, "q=180.00") == ["3"]
    assert ana.get("/?amount=100").cases == [2]


def test_a_spreadsheet_keeps_ids_as_they_are(database, ana):
    store(database, *map(alert, ["000123", "1234567890123456789", "12e3", "3-4", 2987000, "order-7"]))
    assert ids(ana, "") == ["'000123", "'1234567890123456789", "'12e3", "'3-4", "2987000", "order-7"]


def test_money_missed_has_chargebacks_once_and_keeps_what_was_missed(page, address, database, ben):
    chargeback = Report(True, 700_000, CHARGEBACK)
    store(database, alert(1))
    label(database, 1, chargeback)
    label(database, 2, chargeback)  # Before its payment.
    for id_, amount in ((2, 20), (3, 300), (4, 4000)):
        label(database, id_, chargeback, unflagged(id_, amount))
    label(database, 4, Report(False, None, CHARGEBACK, retracted=True))
    with database.write() as db:
        cases = {n: put_in_case(db, add_unalerted(db, unflagged(n, 100 * n)), None) for n in (3, 5, 6)}
    for id_, case in cases.items():
        done = ben.judge(case, "fraud", id_)
    ben.post("/undo", action=done.value("action"))
    store(database, alert(5, amount=500, revision=1))
    sign_in(page, address)
    expect(page.get_by_role("link", name="Not fraud")).to_have_text("Not fraud 0")
    go(page, "s")
    expect(page.locator("#detail")).to_contain_text("Charged back already")
    go(page, "2")
    expect(figure(page, "Money missed")).to_have_text("820.00")
    expect(figure(page, "Money caught")).to_have_text("0.00")
    assert ids(ben, "status=missed") == ["2", "3", "5"]
    assert ids(ben, "status=fraud") == ["3", "5"]


def test_a_period_and_each_analysts_work_and_a_stray_date(page, address, desk, database, ana, ben, shop):
    desk.profile = load_profile(shop / "shop.toml")
    store(database, *(alert(n, amount=n, time=f"2024-03-0{n}T12:00:00Z") for n in range(1, 6)))
    store(database, alert(9, time="2081-01-01T00:00:00Z"))
    with database.write() as db:
        db.execute("UPDATE cases SET since = since - 7200 WHERE id = 2")
    for n in (1, 2, 3):
        ana.judge(n, "fraud", n)
    ben.post("/undo", action=ben.judge(4, "legitimate", 4).value("action"))
    sign_in(page, address)
    go(page, "2")
    expect(page.locator(".chart title", has_text=": 1 alert,")).to_have_count(5)
    expect(page.get_by_text("Outside this chart: 1 alert")).to_be_visible()
    expect(page.locator("tr:has-text('Ana') td")).to_have_text(["Ana", "3", "40 minutes", "3", *"0000"])
    expect(page.locator("tr:has-text('Ben') td")).to_have_text(["Ben", "0", "\N{EN DASH}", *"01100"])
    expect(page.locator("section:has-text('closed cases waited') .n")).to_have_text([*"20100"])
    page.get_by_label("From").fill("2024-03-02")
    page.get_by_label("To", exact=True).fill("2024-03-03")
    go(page, "Enter")
    expect(figure(page, "Money caught")).to_have_text("5.00")
    assert ids(ana, "from=2024-03-02&to=2024-03-03") == ["2", "3"] and ids(ana, "q=2024-03-02") == ["2"]
    today = time.strftime("%F", time.gmtime(time.time() - 600))
    assert [len(exported(ana, f"/audit.csv?{end}")) for end in ("to=2024-03-03", f"from={today}")] == [0, 5]
    visit(page, "/audit?to=2024-03-03")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_after_a_reset_an_old_id_is_a_new_alert(database, ana):
    store(database, alert(1, "a", 10), alert(2, "a", 20))
    ana.judge(1, "fraud", 1)
    with database.write() as db:
        set_fact(db, "era", 1)
    store(database, alert(1, "b", 30), alert(2, "b", 40), alert(1, "b", 30))
    rows = [(row["id"], row["amount"], row["outcome"]) for row in exported(ana)]
    assert rows == [
        ("1", "10.0", "fraud"),
        ("2", "20.0", "replaced"),
        ("1", "30.0", "waiting"),
        ("2", "40.0", "waiting"),
    ]
    assert ana.get("/").cases == [2]


_FILL = """
import sys
from pathlib import Path
from review import cases, verdicts
from review.database import Database, set_fact
from tests.review.made_up import alert, store

database = Database(Path(sys.argv[1]), sys.argv[2])
store(database, *(alert(n, n % 3, 10 * n) for n in range(1, 8)))
with database.write() as db:
    judge = lambda case, ids, fraud, note="": verdicts.judge(
        db, case, ids, fraud=fraud, analyst="Cy", note=note, seen=99)
    judge(1, ["1", "4"], True, "Stolen wallet")
    judge(2, ["2", "5"], False)
    for id_ in ("8", "9"):
        done = judge(cases.add_unflagged(db, id_, 90_000, 100, 0.01, "m1"), [id_], True)
    verdicts.undo(db, done, "Cy")
    set_fact(db, "topic", "an old one")
    db.execute("INSERT INTO positions VALUES (0, 7)")
store(database, alert(8, 9, revision=1))
database.close()
"""


@pytest.fixture
def released(tmp_path, settings):
    command = [sys.executable, "-c", _FILL, tmp_path / "desk.sqlite", settings.namespace]
    subprocess.run(command, cwd=released_folder(), env={}, check=True)


def test_a_released_database_opens_whole(released, database, settings, ana, tmp_path):
    rows = [(row["outcome"], row["analyst"], row["note"]) for row in exported(ana)]
    fraud, honest, waiting = ("fraud", "Cy", "Stolen wallet"), ("legitimate", "Cy", ""), ("waiting", "", "")
    assert rows == [
        fraud,
        honest,
        waiting,
        fraud,
        honest,
        waiting,
        waiting,
        ("missed", "Cy", ""),
        ("withdrawn", "", ""),
    ]
    assert "2 open cases, with an expected loss of 80.00" in ana.get("/").text
    assert ana.get("/?q=wallet").cases == ana.get("/?q=70.00").cases == [1]
    assert len(exported(ana, "/audit.csv")) == 5
    with database.read() as db:
        assert overview(db, Period(), False).work["Cy"].counts == {
            "fraud": 4,
            "legitimate": 2,
            "undo": 1,
            "closed": 1,
        }
        assert [case["cases"] for case in queue.statuses(db).values()] == [0, 1, 1, 2, 1]
        assert [tuple(row) for row in db.execute("SELECT * FROM positions")] == [("alerts", 0, 7)]
        assert len(db.execute("SELECT * FROM outbox").fetchall()) == 6
        schema = sorted(map(tuple, db.execute("SELECT name, sql FROM sqlite_master")))
    assert "Ana undid" in ana.post("/undo", action=1).text
    with closing(Database(tmp_path / "new.sqlite", "n")) as new, new.read() as db:
        assert sorted(map(tuple, db.execute("SELECT name, sql FROM sqlite_master"))) == schema
