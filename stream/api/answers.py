"""What the API answers. The OpenAPI description is made from these."""

from collections.abc import Sequence

import msgspec

from scoring.outputs import Action, Listed, Reason
from scoring.records import Record
from stream.messages import decode_alert


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    """A message of the scores topic, with `reasons` unless the payment is approved."""

    id: int | str
    score: float | None
    flagged: bool
    revision: int
    model: str
    action: Action
    rules: Sequence[str]
    listed: Listed | None = None
    rule_set: str = ""
    reasons: list[Reason] | None = None

    @classmethod
    def of(cls, id_: str, record: Record) -> Decision:
        reasons = decode_alert(record.alert_message()).reasons if record.flagged else None
        return cls(**msgspec.structs.asdict(record.decision(id_)), reasons=reasons)


class Fallback(msgspec.Struct, gc=False):
    """Kafka has the payment, and no decision came in time. It will still be scored, and counted once."""

    id: int | str
    flagged: bool
    action: Action
    score: None = None
    rules: tuple[()] = ()
    fallback: bool = True


class Accepted(msgspec.Struct):
    """Kafka has the label."""

    id: int | str


class Problem(msgspec.Struct):
    """`cause` is a short word to count by, and `reason` says what to do."""

    cause: str
    reason: str


class Refusal(Exception):
    def __init__(self, status: int, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.problem = status, Problem(cause, reason)
