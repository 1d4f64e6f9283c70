"""The whole loop: a trained model, a worker, Kafka, Redis, the desk and Chromium."""

import csv
import itertools
import json

from playwright.sync_api import expect

from features.labels import in_force
from stream.clients.kafka import producer, read_topic
from stream.clients.topics import ensure_topics
from stream.messages import decode_alert
from stream.state.namespace import Namespace
from tests.review.keyboard import go, sign_in
from tests.review.visitor import address_of
from tests.waiting import wait_for


class Shop:
    """Sends transactions, and waits for what the worker makes of them."""

    def __init__(self, settings, rows):
        ensure_topics(settings)
        self.settings, self.namespace, self.writer = settings, Namespace(settings), producer(settings)
        self.rows = {row["TransactionID"]: row for row in rows}
        self.seconds = itertools.count(1)

    def send(self, *rows):
        for row in rows:
            event = {name: value for name, value in row.items() if value and name != "isFraud"}
            self.writer.produce(self.settings.topic("transactions"), json.dumps(event), row["card1"])
        self.writer.flush()
        return [
            wait_for(lambda r=row: self.namespace.records([r["TransactionID"]])[0], "a score", 180)
            for row in rows
        ]

    def repeat(self, id_, new_id):
        """The same purchase again, a moment later."""
        time = int(self.rows[id_]["TransactionDT"]) + next(self.seconds)
        return self.send(self.rows[id_] | {"TransactionID": new_id, "TransactionDT": time})[0]

    def await_label(self, id_, fraud):
        """`fraud` is None for a verdict that was undone."""

        def standing():
            return [report.fraud for report in in_force(self.namespace.records([id_])[0].reports or [])]

        wait_for(lambda: standing() == ([] if fraud is None else [fraud]), "the label")

    def alerts(self):
        return [
            decode_alert(message.value())
            for batch in read_topic(self.settings, "alerts")
            for message in batch
        ]


def open_case(page, address, id_):
    page.goto(f"{address}&q={id_}")
    expect(page.locator("[data-row]")).to_have_count(1)
    go(page, "j", "Enter")
    expect(page.locator("#detail")).to_contain_text(f"Why {id_} scored")


def test_an_analysts_work_changes_what_is_scored_next(settings, made_up, bundle_path, spawn, page, tmp_path):
    with (made_up / "train_transaction.csv").open() as file:
        shop = Shop(settings, list(csv.DictReader(file))[-400:])
    spawn("serve", "--bundle", bundle_path, "--start", "earliest")
    address = address_of(spawn("review", "--port", "0", "--database", tmp_path / "desk.sqlite"))
    sign_in(page, address)
    records = dict(zip(shop.rows, shop.send(*shop.rows.values()), strict=True))
    flagged = sum(record.flagged for record in records.values())
    alerts = wait_for(lambda: len(found := shop.alerts()) == flagged and found, "the alerts")
    suspect = str(min((alert for alert in alerts if not alert.client.partial), key=lambda a: a.score).id)

    # Someone else's missed fraud comes first, so that the verdict is not also the first sign of a label feed.
    missed = next(id_ for id_, record in records.items() if not record.flagged)
    go(page, "4")
    expect(page.get_by_label("Transaction id")).to_be_focused()
    go(page, "0", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("no transaction 0")
    page.get_by_label("Transaction id").fill(missed)
    go(page, "Enter")
    go(page, "f")
    shop.await_label(missed, True)

    before = shop.repeat(suspect, "before")
    open_case(page, address, suspect)
    go(page, "f")
    shop.await_label(suspect, True)
    after = shop.repeat(suspect, "after")
    assert after.score > before.score
    open_case(page, address, "after")
    expect(page.locator(".links")).to_contain_text(f"Latest: {suspect}")
    expect(page.locator(".reasons li:has(.fraud)", has_text="confirmed fraud").first).to_be_visible()

    go(page, "u")
    shop.await_label(suspect, None)
    assert shop.repeat(suspect, "undone").score < after.score

    go(page, "a")
    page.get_by_label("Reason").fill("A regular")
    go(page, "Enter")
    expect(page.get_by_role("status")).to_contain_text("of the latest 403 transactions")
    expect(page.get_by_role("status")).to_contain_text("at most the last 10 minutes")
    assert shop.repeat(suspect, "previewed").listed is None
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".done")).to_contain_text("on the allow list for 7 days")
    allowed = shop.repeat(suspect, "allowed")
    assert (allowed.flagged, allowed.listed.reason, allowed.score > 0) == (False, "A regular", True)
    go(page, "3")
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("Both lists are empty")).to_be_visible()
    assert shop.repeat(suspect, "unlisted").listed is None
