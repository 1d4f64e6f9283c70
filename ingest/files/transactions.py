"""The one reader of users' files of transactions, with their identities."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from features.clock import like_serial_dates
from features.errors import BadInput
from features.labels import LabelFeed, Report, in_force
from features.profile import ROW_NUMBER, Profile, Schema
from features.rows import Doubles, Integers, Mask, Rows, concatenate
from ingest.currencies import NO_RATE, convert, currencies_among, currency_column, rate_of
from ingest.files.cells import Cells
from ingest.files.chunks import Chunk, ahead, in_order, rows_of, take_rows
from ingest.files.formats import Format
from ingest.files.locations import Files, Found
from ingest.files.sources import find_sources
from ingest.files.table import Table, hashed, listed
from ingest.messages.outgoing import Outgoing, json_objects, partition_keys
from ingest.spellings import natural


class TransactionFile:
    """Opening reads every id and time, so a file that is cut short or repeats an id is refused at once."""

    def __init__(
        self, files: Files, profile: Profile, identity: Path | None = None, prefix: str = ""
    ) -> None:
        """The prefix goes before row numbers that stand for ids, to keep them apart from another file's."""
        sources = find_sources(files, identity, profile)
        self.notices: list[str] = []
        self.profile = profile
        self._table = self._open(sources.transactions)
        self._identities = self._open(sources.identities) if sources.identities else None
        self.name, self.archive = self._table.name, sources.archive
        if left_out := isinstance(sources.transactions, Found) and sources.transactions.left_out:
            self.notices.append(f"Not read: {listed(left_out)}. To read several as one table, name each.")
        self.numbered = profile.id == ROW_NUMBER and ROW_NUMBER not in self._table
        if self.numbered:
            self._table.number_rows(ROW_NUMBER, prefix)
        self._check_roles(identity is not None)
        self._currency = profile.currency_column or currency_column(profile.amount, self._table.places)
        self._currencies, self._signs = set[str](), set[str]()
        self.labelled = profile.label in self._table
        named = set(profile.named)
        wordy = self._table.wordy([name for name in self._table.places if name not in named])
        self._wordy = {self._table.places[name] for name in wordy}
        """The places of the columns that hold text, and that the profile does not name."""
        if wordy:
            advice = "List each under categorical or ignored in the profile."
            self.notices.append(f"Left out of {self.name}, as text: {listed(wordy)}. {advice}")
        self.times, self._ordered, self._hashes = self._survey()
        self.count = len(self.times)
        self._check_time_format()
        # A model that was trained with the column has learnt from the amounts as they stand.
        if self._currency not in profile.categorical:
            self.check_one_currency()
        if self._identities:
            self._survey_identities(self._identities)

    @property
    def columns(self) -> tuple[str, ...]:
        """In one order, whatever the file's, so that a bundle does not depend on it."""
        joined = [name for name in self.profile.identity if self._identities and name in self._identities]
        own = [name for name, at in self._table.places.items() if at not in self._wordy]
        return tuple(sorted({*own, *joined}, key=natural))

    @property
    def header(self) -> tuple[str, ...]:
        """Also the columns that `columns` leaves out."""
        return tuple(sorted({*self.columns, *self._table.places}, key=natural))

    def require(self, columns: Iterable[str], reason: str = "The bundle needs it.") -> None:
        """Raises BadInput if the file lacks any of these columns. Its messages then spell them this way."""
        columns = list(columns)
        self._table.spell(columns)
        self._wordy -= {self._table.places.get(name) for name in columns}
        late = [name for name in columns if name in self.profile.identity and name not in self._table]
        self._table.need((name for name in columns if name not in late), reason)
        if self._identities:
            self._identities.need(late, reason)
        elif late:
            notice = f"No identities were given (--identity), so these count as missing: {listed(late)}."
            self.notices += [] if notice in self.notices else [notice]

    def has(self, column: str) -> bool:
        """In any spelling, unless the profile or the bundle has given the file's column another."""
        self._table.spell([column])
        return column in self._table or column in self.profile.identity

    def holding_text(self, columns: list[str]) -> list[str]:
        return self._table.wordy([name for name in columns if name in self._table])

    def check_definitions(self) -> None:
        """Raises BadInput if an expression of the profile reads a name that is no column."""
        self.profile.definitions.check_columns([*self.columns, *self.profile.identity], self.name)

    def check_one_currency(self) -> None:
        """Raises BadInput if the amounts are in several, and the profile does not say what to do."""
        if len(found := max(self._currencies, self._signs, key=len)) > 1:
            column = self._currency or "currency"
            raise BadInput(
                f"{self.name} has amounts in {listed(sorted(found))}, which cannot be added or "
                f'compared. In the profile, name the column that tells which (currency = "{column}") and '
                "give the worth of each in one currency, as in rates = { EUR = 1, JPY = 0.006 }. "
                "If the amounts are in one currency already, set currency = false."
            )

    def labelled_by(self, feed: LabelFeed) -> LabelFeed:
        """For an archive, the feed with its reports. Its label column then goes by the feed's delay."""
        if not self.archive or feed.delay is None:
            return feed
        self.archive.delay = feed.delay
        if feed.reports is not None and not feed.beside_column:
            return feed
        return LabelFeed(feed.delay, self.archive.reports | (feed.reports or {}), beside_column=True)

    def lacking(self, ids: list[str]) -> list[str]:
        """Those of these ids that are not in the file."""
        return list(compress(ids, self._lacks(hashed(ids)).tolist()))

    def labels_beyond(self, feed: LabelFeed) -> list[tuple[str, Report]]:
        """The feed's dated reports on other transactions, which a namespace may hold from last month."""
        reports = {id_: in_force(own) for id_, own in (feed.reports or {}).items()}
        dated = [id_ for id_, own in reports.items() if all(r.reported_at is not None for r in own)]
        return [(id_, report) for id_ in self.lacking(dated) for report in reports[id_]]

    def chunks(self, schema: Schema, size: int = 8192) -> Iterator[Chunk]:
        """The rows in time order, ties in file order, with their identities joined."""
        return ahead(in_order(self._chunks(schema), self._ordered, size))

    def messages(
        self, since: float = -math.inf, size: int = 1000, also: Iterable[str] = ()
    ) -> Iterator[Outgoing]:
        """The rows from second `since` on, in the order of `chunks`, as a producer would send them.

        They hold the columns that a model could read, and `also` these.
        """
        return in_order(self._messages(since, list(also)), self._ordered, size)

    def _lacks(self, hashes: Integers) -> Mask:
        lacks: Mask = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") != hashes
        return lacks

    def _open(self, source: Found | Format) -> Table:
        profile = self.profile
        table = Table(source, profile.named, profile.secret, profile.encoding)
        if profile.time not in table and profile.amount in table and profile.time_columns:
            table.join_columns(profile.time, profile.time_columns)
        dates = [*filter(profile.is_date, table.places), *[profile.time] * profile.clock.dated]
        table.set_clock(profile.clock, dates)
        if self.profile.blocks:
            pattern = re.compile(self.profile.blocks)
            cases = ((name, name.upper(), name.lower()) for name in table.places)
            table.spell(filter(None, (next(filter(pattern.fullmatch, forms), None) for forms in cases)))
        return table

    def _check_roles(self, identities_named: bool) -> None:
        profile, table, identities = self.profile, self._table, self._identities
        if profile.time not in table and profile.amount not in table:
            if identities and profile.time in identities:
                raise BadInput(
                    f"The files are swapped: give {identities.name} first, and --identity {table.name}."
                )
            if profile.id in table and any(name in table for name in profile.identity):
                raise BadInput(
                    f"{table.name} holds identities. Give the transactions first, and it as --identity."
                )
        advice = "For other names, draft a profile with `fraudline profile` and train with --profile."
        table.need([profile.id, profile.time, profile.amount], advice)
        if len(profile.rates) > 1:
            table.need([str(profile.currency)], "The profile takes each amount's currency from it.")
        if identities:
            identities.need([profile.id], "Identities are joined by it.")
            if identities_named and not any(name in identities for name in profile.identity):
                raise BadInput(
                    f"{identities.name} has none of the columns that the profile lists as identity."
                )

    def _check_time_format(self) -> None:
        """A spreadsheet's days, if read as seconds, make months pass in a minute."""
        profile, form = self.profile, self.profile.time_format
        if profile.time_range or form not in ("seconds", "epoch", "epoch_ms"):
            return
        if not like_serial_dates(self.times[[0, -1]] / profile.clock.seconds(1.0)):
            return
        doubt = (
            f"{self.name}: {profile.time} looks like a spreadsheet's serial dates, which count days, but "
            f'time_format is "{form}". Save the times as they were for training, or train with time_format = '
            '"spreadsheet". If they are right as they are, set time_range in the profile.'
        )
        # Whole seconds or milliseconds may well be one short day's.
        if form != "seconds" or (self.times.round(3) != self.times).any():
            raise BadInput(doubt)
        self.notices.append(doubt)

    def _survey(self) -> tuple[Doubles, bool, Integers]:
        """The sorted times, whether the file has them in that order, and the sorted hashes of its ids."""
        profile = self.profile
        id_parts, time_parts = [], []
        for cells in ahead(self._table.read([*_roles(profile), *filter(None, [self._currency])])):
            id_parts.append(hashed(cells.ids(profile.id)))
            time_parts.append(cells.times(profile.time, profile))
            cells.amounts(profile.amount)
            cells.labels(profile.label)
            self._survey_currencies(cells)
        if not id_parts:
            raise BadInput(f"{self.name} has a header but no rows.")
        hashes, times = np.concatenate(id_parts), np.concatenate(time_parts)
        ordered = bool((times[1:] >= times[:-1]).all())
        hashes.sort()
        times.sort()
        self._table.refuse_repeats(profile.id, hashes)
        return times, ordered, hashes

    def _survey_currencies(self, cells: Cells) -> None:
        profile, column = self.profile, self._currency or ""
        unnamed = np.zeros(0, np.int64), list[str | None]()
        places, codes = cells.distinct(column, cells.text) if column in cells.columns else unnamed
        if profile.rates:
            cells.refuse(
                np.isnan(np.array([rate_of(profile, code) for code in codes]))[places], column, NO_RATE
            )
        elif profile.currency is None:
            self._currencies.update(currencies_among(codes))
        if profile.currency is not False and len(profile.rates) < 2:
            self._signs |= cells.units(profile.amount)

    def _survey_identities(self, table: Table) -> None:
        profile = self.profile
        parts = [hashed(cells.ids(profile.id)) for cells in table.read([profile.id])]
        hashes = np.sort(np.concatenate([np.empty(0, np.int64), *parts]))
        table.refuse_repeats(profile.id, hashes)
        if strays := int(self._lacks(hashes).sum()):
            self.notices.append(
                f"{strays:,} of {len(hashes):,} identities in {table.name} match no transaction."
            )
        expected = {profile.id, *profile.identity, *profile.ignored}
        if others := [name for name in table.places if name not in expected]:
            advice = "List each under identity or ignored in the profile."
            self.notices.append(f"Left out of {table.name}: {listed(others)}. {advice}")

    def _read(self, table: Table, roles: list[str], schema: Schema) -> Iterator[Cells]:
        # A parser of numbers would round long codes.
        codes = [name for name in schema.numbers if name in schema.exact]
        return table.read([*roles, *schema.texts, *map(schema.field, schema.texts), *codes], schema.numbers)

    def _chunks(self, schema: Schema) -> Iterator[Chunk]:
        profile = self.profile
        self._table.spell([*schema.position, *map(schema.field, schema.texts)])
        identities = self._identity_rows()
        places = {id_: at for at, id_ in enumerate(identities.ids)} if identities else {}
        for cells in self._read(self._table, _roles(profile), schema):
            time, amount = cells.times(profile.time, profile), cells.amounts(profile.amount)
            rows = rows_of(cells, profile, schema, time, amount)
            convert(profile, rows)
            if identities:
                found = np.array([places.get(id_, -1) for id_ in rows.ids])
                rows.join(np.flatnonzero(found >= 0), take_rows(identities, found[found >= 0]))
            yield Chunk(rows, cells.labels(profile.label))

    def _identity_rows(self) -> Rows | None:
        profile, schema, parts = self.profile, self.profile.identity_schema, []
        if self._identities:
            for cells in self._read(self._identities, [profile.id], schema):
                unknown = np.full(cells.count, np.nan)
                parts.append(rows_of(cells, profile, schema, unknown, unknown))
        return concatenate(parts) if parts else None

    def _messages(self, since: float, also: list[str]) -> Iterator[Outgoing]:
        profile, schema = self.profile, self.profile.identity_schema
        identities: dict[str, bytes] = {}
        if self._identities:
            for cells in self._read(self._identities, [profile.id], schema):
                ids = cells.ids(profile.id)
                identities.update(zip(ids, json_objects(cells, profile, schema, ids), strict=True))
        self._table.spell(also)
        schema = profile.schema(self.columns)
        others = [name for name in also if name not in schema.position]
        schema = replace(schema, texts=(*schema.texts, *others))
        for cells in self._read(self._table, _roles(profile), schema):
            time = cells.times(profile.time, profile)
            if time.max() < since:
                continue
            ids = cells.ids(profile.id)
            keys, paid = partition_keys(cells, profile, ids), json_objects(cells, profile, schema, ids, time)
            row_ids, *sent = np.array([ids, keys, paid, list(map(identities.get, ids))], object)
            part = Outgoing(row_ids, time, cells.labels(profile.label), *sent)
            yield part if time.min() >= since else part.take(np.flatnonzero(time >= since))


def _roles(profile: Profile) -> list[str]:
    return [profile.id, profile.time, profile.amount, profile.label]
