"""A small made-up shop, with its own profile, saved in every form that the reader takes."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import zipfile
from datetime import datetime, timedelta

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from features.profile import Profile

SETTINGS = {
    "id": "order_id",
    "time": "paid_at",
    "time_format": "datetime",
    "amount": "amount",
    "label": "fraud",
    "partition_key": "customer",
    "client": ["customer"],
    "links": [["shop.terminal"]],
    "identity": ["id_01", "device"],
    "categorical": ["channel", "gift", "device"],
    "ignored": ["note"],
    "blocks": r"V\d+",
}


def profile(**changes):
    return msgspec.convert(SETTINGS | changes, Profile)


def orders(count=60):
    chance = random.Random(1)
    for row in range(count):
        yield {
            "order_id": 1000 + row,
            "paid_at": datetime(2024, 1, 1) + timedelta(hours=5 * row, seconds=row),
            "amount": chance.choice([68.95, 1234.5, 20.0, 1.234, 0.1]),
            "fraud": int(row % 7 == 0),
            "customer": chance.choice([315.0, 204.0, 87.0, None]),
            "shop.terminal": chance.choice(["t1", "café; bar", 'the "till", left']),
            "channel": chance.choice(["web", "app", None]),
            "gift": chance.choice([True, False, None]),
            "V2": chance.choice([1.0, -0.5, 1e-07, None]),
            "V10": None if row < count - 2 else 3.0,
            "note": chance.choice(["", "two\nlines", "=1+1"]) or None,
        }


ROWS = list(orders())
IDENTITIES = [
    {"order_id": row["order_id"], "id_01": -5.5 * at if at % 4 else None, "device": ["SM-G9", "iOS"][at % 2]}
    for at, row in enumerate(ROWS[::3])
]


def text(rows, spell=lambda value: "" if value is None else value, header=lambda name: name, **dialect):
    out = io.StringIO()
    writer = csv.writer(out, **{"lineterminator": "\n"} | dialect)
    writer.writerow(map(header, rows[0]))
    writer.writerows(map(spell, row.values()) for row in rows)
    return out.getvalue()


def _commas(value):
    return "" if value is None else str(value).replace(".", ",") if isinstance(value, float) else value


def _grouped(value):
    return "1.234,50" if value == 1234.5 else _commas(value)


def _dated(form):
    return lambda value: (
        form.format(value, value + timedelta(hours=2)) if isinstance(value, datetime) else value
    )


def _as_r(rows, index_heading):
    def spell(value):
        if isinstance(value, str | datetime):
            return '"' + str(value).replace('"', '""') + '"'
        return "NA" if value is None else str(value).upper()

    rows = [row | ({"fraud": bool(row["fraud"])} if "fraud" in row else {}) for row in rows]
    lines = [",".join([f'"{at + 1}"', *map(spell, row.values())]) for at, row in enumerate(rows)]
    return "\n".join([index_heading + ",".join(map(spell, rows[0])), *lines, ""])


def _blank_rows(rows):
    commas = "," * (len(rows[0]) - 1)
    return f"\n{text(rows[:5])}\n{commas}\n  \n{text(rows[5:]).partition(chr(10))[2]}{commas}\n\n"


def _nested(row):
    return (
        {"shop": {"terminal": row["shop.terminal"]}} | _without(row, "shop.terminal") if "V2" in row else row
    )


def _without(row, name):
    return {key: value for key, value in row.items() if key != name}


def _loose(at, row):
    """As several producers would write it."""
    missing = [None, "", float("nan")][at % 3]
    spell = [str, lambda number: number, lambda number: int(number) if number == int(number) else number][
        at % 3
    ]
    return {k: missing if v is None else spell(v) if type(v) in (int, float) else v for k, v in row.items()}


def json_lines(rows):
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def _parquet(table):
    out = io.BytesIO()
    pyarrow.parquet.write_table(table, out, row_group_size=25)
    return out.getvalue()


def _narrow_parquet(rows):
    frame = pd.DataFrame(rows).iloc[::-1].sort_index()
    kinds = dict.fromkeys(("amount", "customer", "id_01"), "float32") | {"channel": "category"}
    frame = frame.astype({name: kind for name, kind in kinds.items() if name in frame})
    return _parquet(pa.Table.from_pandas(frame, preserve_index=True))


def _workbook(rows):
    frame = pd.DataFrame(rows).replace("=1+1", "two")
    frame.to_excel(out := io.BytesIO(), startrow=1)
    return out.getvalue()


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


FORMS = {
    "clean.csv": text,
    "tabs.tsv": lambda rows: text(rows, delimiter="\t"),
    "pipes.txt": lambda rows: text(rows, delimiter="|"),
    "packed.csv.gz": lambda rows: gzip.compress(text(rows).encode()),
    "packed.csv.bz2": lambda rows: bz2.compress(text(rows).encode()),
    "packed.csv.xz": lambda rows: lzma.compress(text(rows).encode()),
    "packed.csv.zst": lambda rows: pa.compress(text(rows).encode(), "zstd", asbytes=True),
    "packed.csv.zip": lambda rows: zipped({"export.csv": text(rows), "__MACOSX/._export.csv": "x"}),
    "pandas.zip": lambda rows: zipped({"pandas": text(rows)}),
    "byte-order-mark.csv": lambda rows: "\ufeff" + text(rows),
    "crlf.csv": lambda rows: text(rows, lineterminator="\r\n"),
    "no-last-newline.csv": lambda rows: text(rows)[:-1],
    "all-quoted.csv": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "decimal-commas.csv": lambda rows: text(rows, _commas, delimiter=";"),
    "grouped-thousands.csv": lambda rows: "sep=;\n" + text(rows, _grouped, delimiter=";"),
    "german-dates.csv": lambda rows: text(rows, _dated("{0.day}.{0.month}.{0.year} {0.hour}:{0:%M:%S}")),
    "named-months.csv": lambda rows: text(rows, _dated("{0:%d %b %Y %H:%M:%S}")),
    "slashed-dates.csv": lambda rows: text(rows, _dated("{0:%Y/%m/%d %H:%M:%S} UTC")),
    "zoned-dates.csv": lambda rows: text(rows, _dated("{1:%Y-%m-%dT%H:%M:%S}.000+02:00")),
    "american-dates.csv": lambda rows: text(rows, _dated("{0:%b %d, %Y %I:%M:%S %p}")),
    "dumped.csv": lambda rows: text(rows, lambda value: r"\N" if value is None else value),
    "book.xlsx": _workbook,
    "array.json": lambda rows: json.dumps(list(map(_nested, rows)), default=str, indent=2),
    "semicolons-and-points.csv": lambda rows: text(rows, delimiter=";"),
    "upper-case.csv": lambda rows: text(rows, header=str.upper),
    "lower-case.csv": lambda rows: text(rows, header=str.lower),
    "spaced-header.csv": lambda rows: text(rows, header=lambda name: f" {name.replace('_', ' ')} "),
    "dashed-header.csv": lambda rows: text(rows, header=lambda name: name.replace("_", "-")),
    "padded-values.csv": lambda rows: text(rows, lambda value: " " if value is None else f" {value} "),
    "other-column-order.csv": lambda rows: text([dict(reversed(row.items())) for row in rows]),
    "pandas-index.csv": lambda rows: pd.DataFrame(rows).to_csv(),
    "pandas-index-twice.csv": lambda rows: pd.DataFrame(rows).reset_index(names="Unnamed: 0").to_csv(),
    "r-write-csv.csv": lambda rows: _as_r(rows, '"",'),
    "r-write-table.csv": lambda rows: _as_r(rows, ""),
    "blank-rows.csv": _blank_rows,
    "title.csv": lambda rows: "Orders; January, 2024\n\nMade on Monday\n" + text(rows),
    "padded-title.csv": lambda rows: "Orders" + "," * (len(rows[0]) - 1) + "\n" + text(rows),
    "shuffled.csv": lambda rows: text(random.Random(2).sample(rows, len(rows))),
    "flat.parquet": lambda rows: _parquet(pa.Table.from_pylist(rows)),
    "nested.parquet": lambda rows: _parquet(pa.Table.from_pylist(list(map(_nested, rows)))),
    "narrow.parquet": _narrow_parquet,
    "flat.jsonl": json_lines,
    "sparse.jsonl": lambda rows: json_lines({k: v for k, v in row.items() if v is not None} for row in rows),
    "nested.jsonl.gz": lambda rows: gzip.compress(json_lines(map(_nested, rows)).encode()),
    "loose.jsonl": lambda rows: (
        "\ufeff" + json_lines(map(_loose, range(len(rows)), rows, strict=False)) + "\r\n"
    ),
}


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
