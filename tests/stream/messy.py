"""Seeded messages as careless producers send them: odd ones that mean the same, and bad ones."""

import csv
import json
import math

ID, TIME, AMOUNT = "TransactionID", "TransactionDT", "TransactionAmt"


def rows_of(path):
    """As csv.DictReader gives them, without the label."""
    with path.open(newline="") as file:
        return [
            {name: text for name, text in row.items() if name != "isFraud"} for row in csv.DictReader(file)
        ]


def typed(row):
    def value(text):
        try:
            return float(text)
        except ValueError:
            return text

    return {name: value(text) for name, text in row.items() if text}


def dumps(document):
    return json.dumps(document).encode()


def odd(row, chance):
    """The row in one of the spellings that must score as it does."""
    document = chance.choice(
        [
            lambda: row,
            lambda: dict.fromkeys(row) | typed(row),
            lambda: dict.fromkeys(row, math.nan) | typed(row),
            lambda: {name: {"T": True, "F": False}.get(value, value) for name, value in typed(row).items()},
            lambda: {name.replace("id_", "id-"): value for name, value in typed(row).items()},
            lambda: {name.upper(): value for name, value in typed(row).items()},
            lambda: typed(row) | {"trace": {"hops": [1, None]}, "isFraud": 1},
        ]
    )()
    return dumps(dict(chance.sample(list(document.items()), len(document))))


def bad(topic, row, chance):
    """A cause, and a message that has it. Most keep the row's id and client, and must spoil neither."""
    good = typed(row) | {"isFraud": 1}

    def changed(name, *values):
        return lambda: dumps(good | {name: chance.choice(values)})

    kinds = [
        ("tombstone", lambda: None),
        ("not-json", lambda: b"\0\xff" + chance.randbytes(chance.randrange(60))),
        ("no-registry", lambda: b"\0\0\0\0\x07\x02" + chance.randbytes(chance.randrange(60))),
        ("not-json", lambda: dumps(good)[: chance.randrange(100)]),
        ("not-json", lambda: repr(good).encode()),
        ("not-json", lambda: dumps([good])),
        ("too-deep", lambda: b'{"a":' * (depth := chance.choice([33, 1100])) + b"1" + b"}" * depth),
        ("missing-field", changed(ID, None, "", math.nan)),
        ("bad-value", changed(ID, [1], 2**80, "x" * 300)),
    ]
    kinds += {
        "transactions": [
            ("missing-field", changed(TIME, None, "")),
            ("missing-field", changed(AMOUNT, None, math.nan)),
            ("bad-value", changed(AMOUNT, "high", math.inf, 1e30, "\x1b[2J")),
            ("bad-value", changed("card1", {}, "-inf", "one")),
            ("bad-time", changed(TIME, -1, 1.7e12)),
        ],
        "identities": [
            ("bad-value", changed("id_19", "many", -math.inf, 1e20)),
            ("bad-value", changed("DeviceInfo", ["a"], "x" * 2000)),
        ],
        "labels": [
            ("missing-field", changed("isFraud", None, "")),
            ("bad-value", changed("isFraud", 2, "maybe", -1)),
            ("bad-time", changed("reported_at", -1, 1e13)),
        ],
    }[topic]
    cause, make = chance.choice(kinds)
    return cause, make()
