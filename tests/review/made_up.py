"""Made-up alerts, for the desk's tests and its benchmark."""

import time

import msgspec

from review.store.cases import Arrival, take_in


def alert(id_, client=None, amount=100.0, score=0.5, partial=False, **changes):
    """An alert as it is on the topic. Without a client, the id names one."""
    client = id_ if client is None else client
    fields = {"card1": str(client), "addr1": "315", "day-D1": "12", "P_emaildomain": "example.com"}
    reasons = [
        {"feature": f"C{n}", "value": 9.0, "weight": 2 / n, "text": f"C{n} is 9, higher than usual"}
        for n in range(1, 6)
    ]
    history = {"transactions": 3, "mean_amount": 40.0, "seconds_since_first": 9e5, "seconds_since_latest": 60}
    message = {
        "id": id_,
        "score": score,
        "flagged": True,
        "revision": 0,
        "model": "m1",
        "threshold": 0.2,
        "amount": amount,
        "time": 90_000,
        "expected_loss": amount * score,
        "history": history,
        "client": {
            "key": str(client),
            "text": f"card1 {client}, addr1 315 and day-D1 12",
            "partial": partial,
        },
        "reasons": reasons,
        "links": [],
        "fields": fields,
    }
    return msgspec.json.encode(message | changes)


def store(database, *alerts):
    with database.write() as db:
        take_in(db, [Arrival.read(body, time.time()) for body in alerts])
