import html
import re
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from features.errors import BadInput
from review.period import Period
from review.store import queue, verdicts
from review.store.cases import alert_of
from review.store.database import Database
from review.store.overview import overview
from tests.review.made_up import alert, store
from tests.review.visitor import exported


def page_of(db, **view):
    return queue.Selection.of(db, queue.View(**view)).page(db, 1)


def outbox(database):
    with database.read() as db:
        return dict(db.execute("SELECT id, fraud FROM outbox").fetchall())


def test_a_client_has_one_case_ranked_by_its_expected_loss(database, ana):
    store(database, alert(1, "a", 100, 0.5), alert(2, "b", 100, 0.7), alert(3, "a", 100, 0.4))
    store(database, alert(4, "c", 10, 0.99), alert(1, "a", 100, 0.5))
    page = ana.get("/")
    assert page.cases == [1, 2, 3]
    assert "3 open cases, with an expected loss of 169.90" in page.text


def test_the_latest_revision_stands_in_any_order(database, ana):
    store(database, alert(1, score=0.1, revision=1, flagged=False), alert(1, score=0.9))
    store(database, alert(2, score=0.3), alert(2, score=0.6, revision=1))
    assert [(row["id"], row["score"]) for row in exported(ana)] == [("1", "0.1"), ("2", "0.6")]
    assert "No longer flagged" in ana.get("/").text


def test_alerts_that_come_together_give_the_same_sums_as_one_by_one(tmp_path):
    steps = [(1, 0), (2, 1), (3, 0), (1, 1), (4, 0), (4, 2), (2, 0), (4, 1), (5, 0), (3, 0)]
    bodies = [alert(n, n % 2, 8 * n, (1 + r) / 4, revision=r, time=2000 * n) for n, r in steps]
    for name, batches in (("apart", [[body] for body in bodies]), ("together", [bodies[:2], bodies[2:]])):
        with closing(Database(tmp_path / name, "n")) as database:
            for batch in batches:
                store(database, *batch)
            with database.read() as db:
                found = [(c["alerts"], c["loss"], c["lead_id"]) for c in page_of(db)]
                assert found == [(2, 8 + 24, "4"), (3, 4 + 6 + 10, "1")]
                assert [band["waiting"] for band in overview(db, Period(), False).bands.values()] == [
                    0,
                    1,
                    2,
                    2,
                    0,
                ]


def test_search_finds_what_a_revision_added(database, ana):
    store(database, alert(1, "a"), alert(2, "b"))
    store(database, alert(3, "b"), alert(1, "a", revision=1, fields={"DeviceInfo": "Trident"}))
    assert [ana.get(f"/?q={word}").cases for word in ("trident", "3", "315")] == [[1], [2], [2, 1]]


def test_the_linked_filter_does_not_walk_the_other_cases(database):
    store(database, *map(alert, range(500)))
    with database.read() as db:
        # Stops any query that takes as many steps as there are cases.
        db.set_progress_handler(lambda: 1, 500)
        for order in ("loss", "oldest"):
            assert page_of(db, linked=True, order=order) == []


def test_any_text_id_can_be_judged(database, ana):
    ids = ["007", "a\r\nb\nc", "50%41 + é/?&#", "x\0y"]
    store(database, *(alert(id_, "a") for id_ in ids))
    ticks = re.findall(r'name="id" value="([^"]*)"', ana.get("/cases/1").source)
    # As a browser reads the page and sends the form.
    sent = [re.sub(r"\r\n?|\n", "\r\n", html.unescape(tick)).replace("\0", "\ufffd") for tick in ticks]
    ana.judge(1, "fraud", *sent)
    assert outbox(database) == dict.fromkeys(ids, 1)


def test_a_partial_clients_alerts_are_never_merged(database, ana):
    store(database, alert(1, "a", partial=True), alert(2, "a", partial=True))
    store(database, alert(2, "a", partial=True, revision=1))
    assert len(ana.get("/").cases) == 2


def test_only_a_new_alert_reopens_a_case(database, ana):
    store(database, alert(1, "a"))
    ana.judge(1, "legitimate", 1)
    store(database, alert(1, "a"), alert(1, "a", revision=1))
    assert (ana.get("/").cases, ana.get("/?status=legitimate").cases) == ([], [1])
    store(database, alert(2, "a"))
    assert (ana.get("/").cases, ana.get("/?status=legitimate").cases) == ([1], [])


def test_filters_search_and_paging(database, ana):
    link = {"key": "card1", "frauds": 1, "latest_id": 9, "text": "One fraud"}
    store(database, *(alert(1000 + n, f"c{n}", amount=n, score=0.3) for n in range(1, 31)))
    store(database, alert(7, "x", 0.1, 0.9, links=[link], fields={"DeviceInfo": "Trident/7.0 Zoë"}))
    ana.judge(30, "fraud", 1030)
    assert ana.get("/").cases + ana.get("/?page=2").cases == [*range(29, 0, -1), 31]
    assert ana.get("/?page=3").cases == []
    assert ana.get("/?order=oldest").cases[:2] == [1, 2]
    assert ana.get("/?amount=28&score=").cases == [29, 28]
    for query in ("score=.5", "linked=true", "q=trident/7.0", "q=ZO%C3%8B+x"):
        assert ana.get(f"/?{query}").cases == [31]
    assert ana.get("/?q=1030").cases == [30]
    for query in ("%22", "a+OR+c1", "*", "%00", "';--"):
        assert "No case matches" in ana.get(f"/?q={query}").text
    assert [row["id"] for row in exported(ana, "/alerts.csv?status=fraud")] == ["1030"]
    assert len(exported(ana, "/alerts.csv?status=open")) == 30


@pytest.mark.parametrize(
    ("path", "status"),
    [("/?score=high", 400), ("/?page=-1", 400), (f"/cases/{'9' * 30}", 400), ("/cases/5", 404), ("/x", 404)],
)
def test_a_wrong_address_gets_a_page_that_says_so(ana, path, status):
    page = ana.get(path)
    assert (page.status, 'role="alert">' in page.source) == (status, True)


def test_a_verdict_covers_only_ticked_transactions_and_then_leads_on(database, ana):
    store(database, alert(1, "a"), alert(2, "a"), alert(3, "b", amount=5))
    assert "/cases/1?" in ana.judge(1, "fraud", 1).url
    assert ana.judge(1, "fraud", 3).status == ana.judge(1, "fraud").status == 400
    assert "/cases/2?" in ana.judge(1, "legitimate", 2).url
    assert outbox(database) == {"1": 1, "2": 0}
    assert ana.get("/?status=fraud").cases == [1]


def test_two_analysts_do_not_overwrite_each_other_unawares(database, ana, ben):
    store(database, alert(1, "a"), alert(2, "a"))
    seen = ben.get("/cases/1").value("seen")
    ana.judge(1, "fraud", 1)
    refusal = ben.judge(1, "legitimate", 1, 2, seen=seen, note="Rang them")
    assert (refusal.status, outbox(database)) == (409, {"1": 1})
    assert "Ana marked 1 as fraud while you were looking" in refusal.text
    assert 'value="Rang them"' in refusal.source
    ben.judge(1, "legitimate", 2, seen=seen)
    ben.judge(1, "legitimate", 1, seen=refusal.value("seen"))
    assert ana.post("/undo", action=1).status == 409
    assert outbox(database) == {"1": 0, "2": 0}


def test_undo_restores_the_earlier_verdict_and_the_trail_keeps_everything(database, ana, ben):
    store(database, alert(1))
    ana.judge(1, "fraud", 1, note="Stolen")
    ben.judge(1, "legitimate", 1)
    ben.post("/undo", action=2)
    assert outbox(database) == {"1": 1}
    assert [(row["outcome"], row["analyst"], row["note"]) for row in exported(ana)] == [
        ("fraud", "Ana", "Stolen")
    ]
    ana.post("/undo", action=1)
    assert (outbox(database), ana.get("/").cases) == ({"1": 0}, [1])
    trail = [(row["analyst"], row["kind"]) for row in exported(ana, "/audit.csv")]
    assert trail == [("Ana", "fraud"), ("Ben", "legitimate"), ("Ben", "undo"), ("Ana", "undo")]


def test_the_overview_counts_verdicts(database, ana):
    store(database, *(alert(n, amount=10 * n, time=f"2018-06-{n}T12:00:00Z") for n in range(11, 16)))
    for case, verdict in enumerate(["fraud", "fraud", "fraud", "legitimate"], 1):
        ana.judge(case, verdict, case + 10)
    text = ana.get("/overview").text
    for figure in ("Alerts 5 1 waiting", "Precision 75% from 4", "Money caught 360.00", "Under 10 minutes 1"):
        assert figure in text
    assert text.count(": 1 alert,") == 5


def test_producers_text_stays_text(database, ana):
    text = '=1+1"><script>x</script>'
    reasons = [{"feature": text, "value": text, "weight": 0, "text": text}]
    links = [{"key": text, "frauds": 1, "latest_id": text, "text": text}]
    listed = dict.fromkeys(["entry", "action", "key", "reason"], text)
    store(database, alert(text, model=text, reasons=reasons, links=links, listed=listed, fields={text: text}))
    pages = [ana.get("/"), ana.judge(1, "fraud", text, note=text), ana.get("/cases/1"), ana.get("/audit")]
    for page in pages:
        assert text in page.text
        assert "<script>x" not in page.source
    [row] = exported(ana)
    assert {row[column] for column in ("id", "model", "reasons", "note")} == {f"'{text}"}


STEPS = st.tuples(
    st.sampled_from(["alert", "fraud", "legitimate", "undo"]), st.integers(1, 6), st.integers(0, 3)
)


@given(st.lists(STEPS, max_size=30))
def test_running_sums_equal_a_recount(tmp_path_factory, steps):
    database = Database(tmp_path_factory.mktemp("sums") / "desk.sqlite", "n")
    for step, id_, revision in steps:
        if step == "alert":
            store(database, alert(id_, id_ % 3, 10 * id_, (1 + revision) / 4, revision=revision))
            continue
        with suppress(verdicts.Conflict), database.write() as db:
            if step == "undo":
                verdicts.undo(db, id_, "Ana")
            elif known := alert_of(db, str(id_)):
                seen = verdicts.Seen.now(db)
                verdicts.judge(db, [known], fraud=step == "fraud", analyst="Ana", note="", seen=seen)
    with closing(database), database.read() as db:
        rows = db.execute("SELECT * FROM alerts").fetchall()
        waiting = [row for row in rows if row["fraud"] is None]
        losses = Counter()
        for row in waiting:
            losses[row["case_id"]] += row["amount"] * row["score"]
        assert {case["id"]: case["loss"] for case in page_of(db)} == losses
        assert tuple(queue.statuses(db)["open"])[1:] == (len(losses), losses.total())
        figures = overview(db, Period(), False)
        assert figures.counts == Counter(
            {None: "waiting", 0: "legitimate", 1: "fraud"}[r["fraud"]] for r in rows
        )
        assert figures.amounts["fraud"] == sum(row["amount"] for row in rows if row["fraud"])


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("UPDATE facts SET value = 'other'", 'namespace "other"'),
        ("PRAGMA user_version = 99", "schema version 99"),
        ("PRAGMA application_id = 0", "another program"),
    ],
)
def test_a_database_that_is_not_this_desks_is_refused_unchanged(tmp_path, change, fault):
    path = tmp_path / "desk.sqlite"
    Database(path, "mine").close()
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(change)
    before = path.read_bytes()
    with pytest.raises(BadInput, match=fault):
        Database(path, "mine")
    assert path.read_bytes() == before
