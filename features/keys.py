"""Client and link keys: 64-bit hashes of a transaction's values, and the words that name them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from features.clock import DAY
from features.compiled import compiled
from features.definitions import SINCE
from features.errors import BadInput
from features.profile import CLIENT, Profile, Schema, column_of
from features.rows import Doubles, Floats, Integers, Mask, Rows
from features.values import Code, conceal, exact_code, number_of, text_of, token_of

ABSENT = 0
"""A link that the transaction does not have: all its parts are missing, or all its identity parts."""


@compiled
def code_of(number: np.float32) -> np.int64:
    """A number as a token: equal exactly where the numbers are, and 0 where it is missing."""
    bits = np.float32(number + np.float32(0)).view(np.uint32)  # Adding zero turns -0 into 0.
    return np.int64(0 if np.isnan(number) else np.int64(bits) + 1)


class Codes:
    """Reads some columns of a schema as tokens. Those marked in `since` are first taken from the day."""

    def __init__(self, schema: Schema, columns: Sequence[str], since: Sequence[bool] | None = None) -> None:
        self._places = np.array([schema.position[column] for column in columns], np.int64)
        self._text = np.array([column in schema.texts for column in columns], np.bool_)
        self._since = np.array(since or [False] * len(columns), np.bool_)
        self._exact = {name: at for at, name in enumerate(columns) if not self._since[at]}

    def of(self, rows: Rows) -> Integers:
        codes = _gather(rows.time, rows.numbers, rows.tokens, self._places, self._text, self._since)
        for column, tokens in rows.long_codes.items():
            if column in self._exact:
                np.copyto(codes[:, self._exact[column]], tokens, where=tokens != 0)
        return codes


@compiled
def _gather(
    time: Doubles, numbers: Floats, tokens: Integers, places: Integers, text: Mask, since: Mask
) -> Integers:
    codes, dated = np.empty((len(time), len(places)), np.int64), since.any()
    for row in range(len(time)):
        day = np.float32(time[row] // DAY if dated else 0)
        for at, place in enumerate(places):
            if text[at]:
                codes[row, at] = tokens[row, place]
            else:
                codes[row, at] = code_of(day - numbers[row, place] if since[at] else numbers[row, place])
    return codes


def number_text(number: float) -> str:
    """The shortest spelling of a 32-bit float."""
    return str(int(number)) if number.is_integer() else np.format_float_positional(np.float32(number))


def code_text(code: int, vocabulary: Mapping[int, str]) -> str:
    """The value behind a column's code: its text, or else the inverse of `code_of`."""
    return vocabulary.get(code) or number_text(float(np.uint32(code - 1).view(np.float32)))


@compiled
def mix(codes: Integers, member: Mask, needed: Mask, seeds: Integers) -> Integers:
    """For each row and key, a hash of its member codes, or ABSENT if all its needed ones are missing."""
    keys = np.empty((len(codes), len(seeds)), np.int64)
    for key in range(len(seeds)):
        parts, optional = np.flatnonzero(member[key]), not needed[key].any()
        for row in range(len(codes)):
            state, present = np.uint64(seeds[key]), optional
            for part in parts:
                present |= needed[key, part] and codes[row, part] != 0
                # SplitMix64's finaliser. Stored state depends on it, so a change needs a new state format.
                state = (state + np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(codes[row, part])
                state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                state ^= state >> np.uint64(31)
            keys[row, key] = np.int64(state >> np.uint64(1)) | 1 if present else ABSENT
    return keys


class Keys:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        parts = profile.key_parts
        self._client = np.array([parts.index(part) for part in profile.client])
        self._partition = parts.index(profile.partition_key)
        self._coders: dict[Schema, Codes] = {}
        self._member = np.array([[part in key for part in parts] for key in profile.keys.values()])
        late = self._member & [column_of(part) in profile.identity for part in parts]
        self._needed = np.where(late.any(axis=1, keepdims=True), late, self._member)
        self._needed[: len(profile.history_keys)] = False
        self._seeds = np.array([token_of(name) for name in profile.keys], np.int64)

    def of(self, rows: Rows) -> Integers:
        """Rows by `profile.keys`. A row with no partition key shares none of the keys that contain it."""
        codes = self._codes(rows)
        partition = codes[:, self._partition]
        if not partition.all():
            guests = np.flatnonzero(partition == 0)
            # No value starts with a space, so a client whose number equals the id stays apart.
            partition[guests] = [token_of(f" {rows.ids[row]}") for row in guests.tolist()]
        return mix(codes, self._member, self._needed, self._seeds)

    def of_lone_columns(self, rows: Rows) -> Integers:
        """Rows by those of `profile.list_keys` that are no keys."""
        names = [*self.profile.list_keys][len(self.profile.keys) :]
        columns = [self.profile.list_keys[name][0] for name in names]
        return _lone_keys(names, Codes(rows.schema, columns).of(rows))

    def partial(self, rows: Rows) -> Mask:
        """Whether a part of the client is missing, so that its key may pool strangers or tell nobody."""
        partial: Mask = ~self._codes(rows).take(self._client, axis=1).all(axis=1)
        return partial

    def _codes(self, rows: Rows) -> Integers:
        if not (coder := self._coders.get(rows.schema)):
            parts = self.profile.key_parts
            columns, since = list(map(column_of, parts)), [part.startswith(SINCE) for part in parts]
            coder = self._coders[rows.schema] = Codes(rows.schema, columns, since)
        return coder.of(rows)

    def fields(self, rows: Rows) -> list[dict[str, str]]:
        """Each row's key parts and shown columns as text, leaving out the missing."""
        days, columns = (rows.time // DAY).astype(np.float32), {}
        for part in (*self.profile.key_parts, *self.profile.show):
            if self.profile.is_text(column := column_of(part)):
                columns[part] = list(map(rows.vocabulary.get, rows.token(column).tolist()))
            else:
                numbers = rows.number(column) if part == column else days - rows.number(column)
                columns[part] = [number_text(n) if n == n else None for n in numbers.tolist()]
                if part in rows.long_codes:
                    pairs = zip(rows.long_codes[part].tolist(), columns[part], strict=True)
                    columns[part] = [rows.vocabulary[token] if token else text for token, text in pairs]
        every = zip(*columns.values(), strict=True)
        return [{part: text for part, text in zip(columns, row, strict=True) if text} for row in every]

    def of_fields(self, name: str, fields: Mapping[str, str]) -> int:
        def code(part: str) -> int:
            if not (text := fields.get(part)):
                return 0
            exact = self.profile.is_text(column_of(part)) or _read_number(self.profile, part, text)[1]
            return token_of(text) if exact else int(code_of(np.float32(text)))

        if name not in self.profile.keys:
            return int(_lone_keys([name], np.array([list(map(code, self.profile.list_keys[name]))])).item())
        codes = np.array([list(map(code, self.profile.key_parts))], np.int64)
        keys = mix(codes, self._member, self._needed, self._seeds)
        return int(keys[0, list(self.profile.keys).index(name)])


def _lone_keys(names: Sequence[str], codes: Integers) -> Integers:
    each = np.eye(len(names), dtype=np.bool_)
    return mix(codes, each, each, np.array(list(map(token_of, names)), np.int64))


def _read_number(profile: Profile, part: str, text: str | None) -> Code:
    return exact_code(text) if part in profile.code_columns else (number_of(text), None)


def as_fields(profile: Profile, name: str, typed: Mapping[str, str]) -> dict[str, str]:
    """A key's typed values as an alert's `fields` would hold them. A secret may be plain or concealed."""
    if name not in profile.list_keys:
        raise BadInput(f"The profile has no key {name}. It has: {', '.join(profile.list_keys)}.")
    fields = {}
    for part in profile.list_keys[name]:
        try:
            if profile.is_text(column_of(part)):
                text = text_of(typed.get(part))
            else:
                number, text = _read_number(profile, part, typed.get(part))
                text = text or (number_text(float(np.float32(number))) if number == number else None)
        except ValueError as error:
            raise BadInput(f"The value of {part} cannot be right: {error}.") from None
        if text:
            fields[part] = conceal(text) if part in profile.secret else text
    return fields


def key_of(profile: Profile, name: str, typed: Mapping[str, str]) -> int:
    """The key with these values, as typed or as an alert's `fields` hold them."""
    fields = as_fields(profile, name, typed)
    if _is_guest(profile, name, fields):
        raise BadInput(f"The key {name} needs a value for {profile.partition_key}.")
    if (key := Keys(profile).of_fields(name, fields)) == ABSENT:
        missing = [part for part in profile.list_keys[name] if part not in fields]
        raise BadInput(f"The key {name} needs a value for {' or '.join(missing)}.")
    return key


def _is_guest(profile: Profile, name: str, fields: Mapping[str, str]) -> bool:
    return profile.partition_key in profile.list_keys[name] and profile.partition_key not in fields


def describe_key(profile: Profile, name: str, fields: Mapping[str, str]) -> str:
    """A key in words: "card1 9633 and addr1 315". It names columns, since a key may pool several people."""
    *most, last = [
        f"{part} {fields[part]}" if part in fields else f"a missing {column_of(part)}"
        for part in profile.list_keys[name]
    ]
    return f"{', '.join(most)} and {last}" if most else last


def names_value(description: str, column: str, value: str) -> bool:
    """Whether a text that `describe_key` wrote, or that quotes one, gives the column this value."""
    return bool(re.search(rf"(?<!\w){re.escape(f'{column} {value}')}(?![\w@-]|\.\w)", description))


def subject(profile: Profile, name: str, fields: Mapping[str, str]) -> str:
    if _is_guest(profile, name, fields):
        return f"a client with no {column_of(profile.partition_key)}"
    return "the client" if name == CLIENT else describe_key(profile, name, fields)
