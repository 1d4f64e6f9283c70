"""This process's copy of the known frauds, which follows an append-only log in Redis."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import msgspec

from features.clock import GRACE
from features.families.frauds import ConfirmedFraud, ConfirmedFrauds
from features.profile import Profile
from stream.state.namespace import Namespace

_CLOCK_SAMPLE = 1001

_decode = msgspec.msgpack.Decoder(list[ConfirmedFraud]).decode


class FraudLog:
    def __init__(self, namespace: Namespace, profile: Profile) -> None:
        self._redis, self._key, self._profile = namespace.redis, namespace.keys.frauds, profile
        self._known = ConfirmedFrauds(profile)
        self._cursor: str | None = None
        self._room = 0
        self.loading: Callable[[], AbstractContextManager[object]] = nullcontext
        """Entered while the whole log is read, which can take a while."""

    def up_to(self, last: str) -> ConfirmedFrauds:
        """The known frauds, through the entry `last` ("" for none)."""
        if last == self._cursor:
            return self._known
        # The entry at the cursor is read again: if it is gone, Redis went back in time.
        entries = list(self._entries(self._cursor, last)) if self._cursor and self._room > 0 else []
        if entries and entries[0][0] == self._cursor:
            for _, frauds in entries[1:]:
                self._known.add(frauds)
                self._room -= len(frauds)
        else:
            with self.loading():
                self._load(last)
        self._cursor = last
        return self._known

    def _load(self, last: str) -> None:
        """Reads the whole log, and drops what has passed the horizon, here and in Redis."""
        entries = list(self._entries("-", last))
        frauds = [fraud for _, batch in entries for fraud in batch]
        if len(frauds) > _CLOCK_SAMPLE:
            # A median, so that a few absurd times cannot make everything look old.
            now = statistics.median(fraud.time for fraud in frauds[-_CLOCK_SAMPLE:])
            oldest = now - self._profile.horizon_seconds - GRACE
            frauds = [fraud for fraud in frauds if fraud.time >= oldest]
            first = next(id_ for id_, batch in entries if any(fraud.time >= oldest for fraud in batch))
            self._redis.xtrim(self._key, minid=first, approximate=False)
        self._known = ConfirmedFrauds(self._profile, {fraud.id: fraud for fraud in frauds}.values())
        self._room = max(len(frauds) // 2, 10_000)

    def _entries(self, first: str, last: str) -> Iterator[tuple[str, list[ConfirmedFraud]]]:
        while last and (page := self._redis.xrange(self._key, first, last, count=1000)):
            yield from ((id_.decode(), _decode(fields[b"batch"])) for id_, fields in page)
            if (end := page[-1][0].decode()) == last:
                return
            first = f"({end}"
