"""A file of labels."""

import math
from pathlib import Path

import numpy as np

from features.labels import Report, add_report, in_force
from features.profile import Profile
from ingest.files.locations import find
from ingest.files.sources import open_archive
from ingest.files.table import Table
from ingest.messages.decoder import LABEL_FIELDS


def read_labels(path: Path, profile: Profile) -> dict[str, list[Report]]:
    """The reports on each id, from a table with the fields of the labels topic, or from an archive."""
    if past := open_archive(path):
        return past.reports
    names = [profile.id, profile.label, *LABEL_FIELDS]
    table = Table(find(path, "label")[0], names, encoding=profile.encoding)
    table.set_clock(profile.clock, ["reported_at"])
    table.need(names[: 1 if "retracted" in table else 2], "A file of labels needs the id and the label.")
    reports: dict[str, list[Report]] = {}
    for cells in table.read(names):
        retracted = cells.flags("retracted")
        labels = np.where(retracted, 0, cells.labels(profile.label))
        if np.isnan(labels).any():
            table.need([profile.label], "Only a retraction can do without it.")
        cells.refuse(np.isnan(labels), profile.label, "expected 1 for fraud or 0")
        codes, sources = np.zeros(cells.count, np.int64), list[str | None]([None])
        if "source" in table:
            codes, sources = cells.distinct("source", cells.short_text)
            sources = [source and source.lower() for source in sources]
        times = cells.times("reported_at", profile) if "reported_at" in table else labels * np.nan
        rows = zip(cells.ids(profile.id), labels, codes, times.tolist(), retracted.tolist(), strict=True)
        for id_, label, code, time, taken_back in rows:
            report = Report(bool(label), None if math.isnan(time) else time, sources[code], taken_back)
            reports[id_] = add_report(reports.get(id_, ()), report)
    return {id_: in_force(own) for id_, own in reports.items()}
