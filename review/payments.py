"""Payments as an analyst sees them, flagged or not: from the archive, with what the desk knows of each."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from sqlite3 import Row

import pyarrow as pa

from features.clock import DAY
from features.errors import Failure
from features.keys import describe_key, number_text
from features.labels import VERDICT, ends_as_fraud
from features.profile import CLIENT, Profile, column_of
from features.values import token_of
from ingest.archive import layout
from ingest.archive.archive import Archive
from ingest.archive.decisions import last_decisions
from ingest.archive.layout import AS_TEXT, DAY_OF, KEY, TIME, as_text, whole_column
from ingest.archive.past import standing_reports
from ingest.archive.search import Wanted, latest_payments
from ingest.archive.table import among
from review.desk import Desk
from review.store import search
from review.store.cases import Unalerted
from review.wording import report_text
from stream.archive.opening import archive_of
from stream.messages import decode_alert

NO_ARCHIVE = "No archive is set (FRAUDLINE_ARCHIVE), so the desk knows only payments that raised an alert."


@dataclass(frozen=True)
class Payment:
    id: str
    time: float
    amount: float
    client: str = ""
    """Its key, as an alert writes it."""
    client_text: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    action: str | None = None
    """None if it was backfilled, or is not decided yet."""
    score: float | None = None
    model: str = ""
    reported: bool | None = None
    source: str | None = None
    outcome: str = ""
    """At the desk, as are the next two."""
    case: int | None = None
    verdict: bool | None = None

    @property
    def is_fraud(self) -> bool:
        return bool(self.verdict or self.reported)

    @property
    def report(self) -> str:
        return "" if self.reported is None else report_text(self.reported, self.source)

    @property
    def unalerted(self) -> Unalerted:
        flagged = self.action in ("review", "decline")
        return Unalerted(
            self.id, self.time, self.amount, self.score, self.model, flagged, self.client or None
        )


@dataclass(frozen=True)
class Found:
    payments: list[Payment]
    """The latest first."""
    older: float | None = None
    """The time up to which there are more."""
    lack: str = ""
    """Why only alerts are among them."""


def open_archive(desk: Desk) -> Archive:
    """Raises Failure, which says what the desk lacks."""
    if not (archive := archive_of(desk.settings)):
        raise Failure(NO_ARCHIVE)
    _ = archive.profile
    return archive


def find(
    desk: Desk,
    wanted: Sequence[Wanted],
    limit: int,
    until: float = math.inf,
    alerts: tuple[str, Callable[[Payment], bool]] | None = None,
) -> Found:
    """`alerts` is a query of the desk's own index, and a test of its finds. They join the archive's."""
    archived, lack = list[Payment](), ""
    try:
        archived = _archived(open_archive(desk), wanted, limit + 1, until)
    except Failure as error:
        lack = str(error)
    found = {payment.id: payment for payment in archived}
    with desk.database.read() as db:
        rows = db.execute(
            """SELECT alerts.*, source FROM alerts LEFT JOIN reports USING (id) WHERE number IN (
                SELECT value FROM json_each(?)
                UNION SELECT number FROM alerts WHERE replaced = 0 AND id IN (SELECT value FROM json_each(?)))
            AND NOT replaced AND time <= ?""",
            (search.latest_alerts(db, alerts[0]) if alerts else "[]", json.dumps([*found]), until),
        ).fetchall()
    for row in rows:
        if (paid := found.get(row["id"])) and (
            abs(paid.time - row["time"]) > 1 or paid.amount != row["amount"]
        ):
            continue  # A reset has given its id to another payment.
        payment = _with_row(found.get(row["id"]), row)
        if row["id"] in found or (alerts and alerts[1](payment)):
            found[row["id"]] = payment
    payments = sorted(found.values(), key=lambda payment: -payment.time)
    if len(payments) <= limit:
        return Found(payments, None, lack)
    # The next page takes all that have the time at the cut, unless this one would be left empty.
    cut = payments[limit].time
    if later := [payment for payment in payments if payment.time > cut]:
        return Found(later, cut, lack)
    return Found(payments[:limit], math.nextafter(cut, -math.inf), lack)


def _with_row(payment: Payment | None, row: Row) -> Payment:
    payment = payment or Payment(row["id"], row["time"], row["amount"], action="approve", score=row["score"])
    if row["body"]:
        alert = decode_alert(row["body"])
        action = alert.action or ("review" if alert.flagged else "approve")
        payment = replace(payment, client=alert.client.key, client_text=alert.client.text, action=action)
        payment = replace(payment, fields=payment.fields | alert.fields, score=alert.score)
    if row["reported"] is not None:
        payment = replace(payment, reported=bool(row["reported"]), source=row["source"])
    return replace(payment, outcome=row["outcome"], case=row["case_id"], verdict=row["fraud"])


def _archived(archive: Archive, wanted: Sequence[Wanted], limit: int, until: float) -> list[Payment]:
    profile = archive.profile
    shown = [*dict.fromkeys([*profile.entity_columns, *profile.key_columns, *profile.show])]
    rows = latest_payments(archive, wanted, [profile.id, profile.amount, profile.label, *shown], limit, until)
    if not len(rows):
        return []
    keys, fields = rows[KEY].to_pylist(), dict(_texts(rows, shown))
    if late := [name + twin for name in shown if name in profile.identity for twin in ("", AS_TEXT)]:
        for key, more in _texts(archive.rows_with(KEY, keys, [KEY, *late], "identities"), shown):
            fields[key] |= more
    where = f"{among(DAY_OF, set(rows[DAY_OF].to_pylist()))} AND {among(KEY, keys)}"
    decisions = {own[KEY]: own for own in last_decisions(archive["decisions"], where).to_pylist()}
    reports = standing_reports(archive.rows_with(KEY, keys, None, "labels"), profile.id)
    payments = []
    for row in rows.to_pylist():
        own, id_ = _with_day_parts(profile, fields[row[KEY]], row[TIME]), row[profile.id]
        decision = {
            name: decisions[row[KEY]][name] for name in ("action", "score", "model") if row[KEY] in decisions
        }
        payment = Payment(
            id_, row[TIME], row[profile.amount], f"{row[layout.CLIENT]:016x}", fields=own, **decision
        )
        payment = replace(payment, client_text=describe_key(profile, CLIENT, own))
        # The desk has its own verdicts first hand.
        if said := [
            report for report in reports.get(id_, ()) if report.source != VERDICT and not report.retracted
        ]:
            payment = replace(payment, reported=ends_as_fraud([*reports[id_]]), source=said[-1].source)
        elif row.get(profile.label):
            payment = replace(payment, reported=True)
        payments.append(payment)
    return payments


def _texts(rows: pa.Table, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    whole = {name: whole_column(rows, name) for name in columns if name in rows.column_names}
    texts = {
        name: (own if own.type == pa.string() else as_text(own)).to_pylist() for name, own in whole.items()
    }
    for at, key in enumerate(rows[KEY].to_pylist() if len(rows) else ()):
        yield key, {name: own[at] for name, own in texts.items() if own[at] is not None}


def _with_day_parts(profile: Profile, fields: dict[str, str], time: float) -> dict[str, str]:
    for part in (part for part in profile.key_parts if part != column_of(part)):
        with suppress(KeyError, ValueError):
            fields[part] = number_text(time // DAY - float(fields[column_of(part)]))
    return fields


def unalerted(desk: Desk, ids: Sequence[str], with_clients: bool = False) -> dict[str, Unalerted]:
    """Those that the workers or the archive know. Only the archive knows their clients."""
    found = {}
    if with_clients:
        with suppress(Failure):
            found = _from_archive(desk, ids)
    if unknown := [id_ for id_ in ids if id_ not in found]:
        for id_, record in zip(unknown, desk.namespace.records(unknown), strict=True):
            if record:
                found[id_] = Unalerted(
                    id_, record.time, record.amount, record.score, record.model, record.flagged
                )
    if not with_clients and desk.settings.archive and (unknown := [id_ for id_ in ids if id_ not in found]):
        with suppress(Failure):
            found |= _from_archive(desk, unknown)
    return found


def _from_archive(desk: Desk, ids: Sequence[str]) -> dict[str, Unalerted]:
    wanted = [Wanted(keys=list(map(token_of, ids)))]
    return {own.id: own.unalerted for own in _archived(open_archive(desk), wanted, len(ids), math.inf)}
