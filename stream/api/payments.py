"""Reads a request's body as a worker will, so that what Kafka is given can be scored."""

import asyncio
from dataclasses import dataclass, field

from features.families.frauds import pack_links
from features.keys import Codes, Keys, code_text
from features.rows import blank_rows
from ingest.messages.decoder import Decoder
from scoring.bundle import Manifest
from stream.api.answers import Decision


@dataclass(eq=False)
class Payment:
    """One request, while it waits."""

    id: str
    body: bytes
    key: str
    """Its partition key, as `replay` and the manual's producers write it."""
    time: float
    amount: float
    links: bytes
    answer: asyncio.Future[Decision | Exception | None] = field(default_factory=asyncio.Future)
    """None at the deadline."""
    on_broker: bool = False


class PaymentReader:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.profile = manifest, manifest.profile
        self.decoder, self._keys = Decoder(self.profile, manifest.schema), Keys(self.profile)
        self._partition_key = Codes(manifest.schema, [self.profile.partition_key])
        self._keys.of(blank_rows(manifest.schema, ["0"]))  # Loads the compiled loops.

    def read(self, body: bytes) -> Payment:
        """Raises Rejected."""
        decoded = self.decoder.transactions([body])
        if decoded.rejects:
            raise decoded.rejects[0]
        rows = decoded.rows
        (id_,), (links,), code = (
            rows.ids,
            pack_links(self._keys.of(rows)),
            self._partition_key.of(rows).item(),
        )
        key = code_text(code, rows.vocabulary) if code else id_
        return Payment(id_, body, key, rows.time.item(), rows.amount.item(), links)
