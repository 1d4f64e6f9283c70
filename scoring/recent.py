"""The inputs of recent transactions, kept for late identities and for `explain`.

A batch is stored whole, in pages, because one write a batch costs far less than one a transaction.
Most values are missing or zero, so compressing the pages costs less than sending them would.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

import lz4.block
import msgspec
import numpy as np

from features.observed import Observed, Sources
from features.rows import Rows
from scoring.records import Record

PAGE_ROWS = 64
ROW_BITS = 14
"""A record's place is its batch's number, shifted by this, plus its row."""
KEYS, WORDS = "keys", "words"
_LONG_CODES = "long"
"""An entry among the words of a batch that has long codes: each such column's tokens."""


@dataclass(frozen=True)
class Page:
    rows: bytes
    words: bytes


def new_batch() -> int:
    return secrets.randbits(63 - ROW_BITS) | 1


def locate(place: int) -> tuple[int, str]:
    """The batch and the name of the page that hold a place."""
    return place >> ROW_BITS, str(place % (1 << ROW_BITS) // PAGE_ROWS)


def pack(observed: Observed) -> dict[str, bytes]:
    """A batch's pages by name, with its keys alone for matching list entries, and its words."""
    rows = observed.rows
    parts = (rows.tokens, rows.numbers, observed.history, observed.known)
    table = np.concatenate([part.view(np.uint8) for part in parts], axis=1)
    starts = range(0, len(rows), PAGE_ROWS)
    pages = {str(at // PAGE_ROWS): lz4.block.compress(table[at : at + PAGE_ROWS]) for at in starts}
    long = {column: tokens.tobytes() for column, tokens in rows.long_codes.items()}
    words = dict([*rows.words.items(), (_LONG_CODES, long)]) if long else rows.words
    return pages | {KEYS: observed.keys.tobytes(), WORDS: msgspec.msgpack.encode(words)}


def unpack(sources: Sources, ids: list[str], records: Sequence[Record], pages: Sequence[Page]) -> Observed:
    """The transactions as they were served. `sources` must be those of the model that scored them."""
    schema = sources.schema
    shapes = [
        ("tokens", "<i8", len(schema.texts)),
        ("numbers", "<f4", len(schema.numbers)),
        ("history", "<f4", len(sources.history.names)),
        ("known", "<f4", len(sources.known)),
    ]
    layout = np.dtype([(name, kind, (width,)) for name, kind, width in shapes])
    starts = [record.place % PAGE_ROWS * layout.itemsize for record in records]
    plain = {rows: lz4.block.decompress(rows) for rows in {page.rows for page in pages}}
    stored = b"".join(plain[p.rows][at : at + layout.itemsize] for p, at in zip(pages, starts, strict=True))
    tokens, numbers, history, known = (np.frombuffer(stored, layout)[name].copy() for name, _, _ in shapes)
    words: dict[int, str] = {}
    long: dict[bytes, dict[str, bytes]] = {}
    for packed in {page.words for page in pages}:
        own = msgspec.msgpack.decode(packed)
        long[packed] = own.pop(_LONG_CODES, {})
        words |= own
    time, amount = np.array([r.time for r in records]), np.array([r.amount for r in records])
    rows = Rows(schema, ids, time, amount, numbers, tokens, words)
    for row, (record, page) in enumerate(zip(records, pages, strict=True)):
        for column, batch in long[page.words].items():
            if token := np.frombuffer(batch, "<i8").item(record.place % (1 << ROW_BITS)):
                rows.set_long_code(column, row, words[token])
    rows = replace(rows, words=rows.used_words())
    return Observed(rows, sources.keys.of(rows), history, known)
