"""Writes the made-up files, a chunk at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import csv

from features.errors import BadInput
from features.progress import Progress
from ingest.writing.staging import staged
from training.synth.columns import Draws, load_layout
from training.synth.shop import FIRST_ORDER, Shop, as_table
from training.synth.visits import FIRST_ID, plan_visits

MOST_ROWS = 6_000_000
CHUNK_ROWS = 20_000


def synthesize(rows: int, out: Path, seed: int = 0, progress: Progress | None = None) -> tuple[Path, Path]:
    """Writes the transactions and the identities in the folder `out`, and returns their paths.

    The same rows and seed give the same bytes. Only files that it made itself are replaced.
    """
    _check(rows, seed)
    paths = out / "train_transaction.csv", out / "train_identity.csv"
    with (
        staged(paths[0]) as new_transactions,
        staged(paths[1]) as new_identities,
        new_transactions.open("wb") as transactions,
        new_identities.open("wb") as identities,
    ):
        _protect_real_files(paths, FIRST_ID)
        layout, rng = load_layout(), np.random.default_rng(seed)
        visits, salt = plan_visits(rows, rng), int(rng.integers(2**62))
        for start in range(0, rows, CHUNK_ROWS):
            if progress:
                progress("Making up transactions", start / rows)
            chunk = Draws(layout, visits[start : start + CHUNK_ROWS], rng, salt)
            _append(chunk.transactions(), transactions)
            _append(chunk.identities(), identities)
    return paths


def synthesize_shop(rows: int, out: Path, seed: int = 0, progress: Progress | None = None) -> Path:
    """Like `synthesize`, for the one file of the shop's payments."""
    _check(rows, seed)
    path = out / "shop_transactions.csv"
    with staged(path) as new, new.open("wb") as file:
        _protect_real_files([path], FIRST_ORDER)
        payments = Shop(rows, np.random.default_rng(seed)).payments()
        for start in range(0, rows, CHUNK_ROWS):
            if progress:
                progress("Making up payments", start / rows)
            _append(as_table(payments[start : start + CHUNK_ROWS], start), file)
    return path


def _check(rows: int, seed: int) -> None:
    if not 1 <= rows <= MOST_ROWS:
        raise BadInput(f"--rows is {rows:,}, expected 1 to {MOST_ROWS:,}.")
    if seed < 0:
        raise BadInput(f"--seed is {seed}, expected 0 or more.")


def _append(table: pa.Table, file: BinaryIO) -> None:
    if not file.tell():
        file.write(f"{','.join(table.column_names)}\n".encode())
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))


def _protect_real_files(paths: Iterable[Path], own_first_id: int) -> None:
    # A compressed real file counts too: a made-up one beside it would be read in its place.
    for path in (found for own in paths for found in own.parent.glob(f"{own.name}*")):
        with path.open("rb") as file:
            header, row = file.readline(10_000), file.read(20)
        first_id, no_rows = row.partition(b",")[0].removeprefix(b"order-"), header.endswith(b"\n") and not row
        if not (no_rows or (first_id.isdigit() and 0 <= int(first_id) - own_first_id < 1000)):
            raise BadInput(f"{path} was not made by synth, and may be real data. Choose another --out.")
