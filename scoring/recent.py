"""The inputs of recent transactions, kept for late identities and for `explain`.

A batch is stored whole, in pages, because one write a batch costs far less than one a transaction.
Most values are missing or zero, so compressing the pages costs less than sending them would.
"""

import math
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import lz4.block
import msgspec
import numpy as np

from features.observed import Observed
from features.rows import Integers, Rows
from scoring.records import Record
from scoring.scorer import Scorer

PAGE_ROWS = 64
ROW_BITS = 14
"""A record's place is its batch's number, shifted by this, plus its row."""
KEYS, VOCABULARY = "keys", "words"
_LONG_CODES = "long"
"""An entry in the vocabulary of a batch that has long codes: each such column's tokens."""


@dataclass(frozen=True)
class Page:
    rows: bytes
    vocabulary: bytes


def new_batch() -> int:
    return secrets.randbits(63 - ROW_BITS) | 1


def locate(place: int) -> tuple[int, str]:
    """The batch and the name of the page that hold a place."""
    return place >> ROW_BITS, str(place % (1 << ROW_BITS) // PAGE_ROWS)


def pack(scorer: Scorer, observed: Observed) -> dict[str, bytes]:
    """A batch's pages by name, with its keys alone for matching list entries, and its vocabulary."""
    rows = observed.rows
    parts: list[np.ndarray] = [rows.tokens, rows.numbers]
    parts += [observed.recalled[family.name].take(kept, axis=1) for family, kept in scorer.kept.items()]
    table = np.concatenate([part.view(np.uint8) for part in parts], axis=1)
    starts = range(0, len(rows), PAGE_ROWS)
    pages = {str(at // PAGE_ROWS): lz4.block.compress(table[at : at + PAGE_ROWS]) for at in starts}
    long = {column: tokens.tobytes() for column, tokens in rows.long_codes.items()}
    vocabulary = dict([*rows.vocabulary.items(), (_LONG_CODES, long)]) if long else rows.vocabulary
    return pages | {KEYS: observed.keys.tobytes(), VOCABULARY: msgspec.msgpack.encode(vocabulary)}


def unpack(scorer: Scorer, ids: list[str], records: Sequence[Record], pages: Sequence[Page]) -> Observed:
    """The transactions as they were served. `scorer` must be the one that scored them."""
    schema = scorer.schema
    shapes = [
        ("tokens", "<i8", len(schema.texts)),
        ("numbers", "<f4", len(schema.numbers)),
        *((family.name, "<f4", len(kept)) for family, kept in scorer.kept.items()),
    ]
    layout = np.dtype([(name, kind, (width,)) for name, kind, width in shapes])
    starts = [record.place % PAGE_ROWS * layout.itemsize for record in records]
    plain = {rows: lz4.block.decompress(rows) for rows in {page.rows for page in pages}}
    stored = b"".join(plain[p.rows][at : at + layout.itemsize] for p, at in zip(pages, starts, strict=True))
    parts = {name: np.frombuffer(stored, layout)[name].copy() for name, _, _ in shapes}
    vocabulary: dict[int, str] = {}
    long: dict[bytes, dict[str, bytes]] = {}
    for packed in {page.vocabulary for page in pages}:
        own = msgspec.msgpack.decode(packed)
        long[packed] = own.pop(_LONG_CODES, {})
        vocabulary |= own
    time, amount = np.array([r.time for r in records]), np.array([r.amount for r in records])
    rows = Rows(schema, ids, time, amount, parts["numbers"], parts["tokens"], vocabulary)
    for row, (record, page) in enumerate(zip(records, pages, strict=True)):
        for column, batch in long[page.vocabulary].items():
            if token := np.frombuffer(batch, "<i8").item(record.place % (1 << ROW_BITS)):
                rows.set_long_code(column, row, vocabulary[token])
    rows = replace(rows, vocabulary=rows.used_vocabulary())
    observed = Observed(rows, scorer.catalog.keys.of(rows))
    for family, kept in scorer.kept.items():
        numbers = observed.recalled[family.name] = np.full(
            (len(ids), len(family.numbers)), np.nan, np.float32
        )
        numbers[:, kept] = parts[family.name]
    return observed


def without(
    pages: Mapping[str, bytes],
    width: int,
    rows: Sequence[int],
    clients: Integers,
    token: int,
    tokens: Collection[int],
) -> dict[str, bytes]:
    """The pages of a batch that change if some rows are blanked: these, the clients', and any with the token.

    `width` is the number of keys. Each of `tokens` leaves the vocabulary, unless another row has it.
    """
    keys, vocabulary = (
        np.frombuffer(pages[KEYS], np.int64).reshape(-1, width).copy(),
        msgspec.msgpack.decode(pages[VOCABULARY]),
    )
    blank = np.isin(keys[:, 0], clients)
    blank[list(rows)] = True
    if not blank.any() and token not in vocabulary:
        return {}
    names = [str(number) for number in range(math.ceil(len(keys) / PAGE_ROWS))]
    plain = bytearray().join(lz4.block.decompress(pages[name]) for name in names)
    table = np.frombuffer(plain, np.uint8).reshape(len(keys), -1)
    long = {
        column: np.frombuffer(own, np.int64).copy() for column, own in vocabulary.pop(_LONG_CODES, {}).items()
    }
    # A row begins with its tokens. The numbers that follow them will equal none.
    words = np.hstack(
        [table[:, : table.shape[1] // 8 * 8].copy().view(np.int64), *(own[:, None] for own in long.values())]
    )
    blank |= (words == token).any(axis=1)
    table[blank], keys[blank] = 0, 0
    for codes in long.values():
        codes[blank] = 0
    unused = {*tokens, *words[blank].ravel().tolist()} - set(words[~blank].ravel().tolist())
    vocabulary = {own: text for own, text in vocabulary.items() if own not in unused}
    vocabulary |= {_LONG_CODES: {column: own.tobytes() for column, own in long.items()}} if long else {}
    changed = {name: lz4.block.compress(table[int(name) * PAGE_ROWS :][:PAGE_ROWS]) for name in names}
    return changed | {KEYS: keys.tobytes(), VOCABULARY: msgspec.msgpack.encode(vocabulary)}
