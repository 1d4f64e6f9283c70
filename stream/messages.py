"""The topics' messages, for programs that read alerts or report labels."""

import re
from collections.abc import Mapping

import msgspec

from features.labels import Report
from features.profile import Profile
from features.values import public_id
from scoring.outputs import Alert, Score

_REPLAYED = "fraudline-replayed"

decode_alert = msgspec.json.Decoder(Alert).decode
decode_score = msgspec.json.Decoder(Score).decode


def encode_label(profile: Profile, id_: str, report: Report) -> bytes:
    label: dict[str, object] = {profile.id: public_id(id_), profile.label: int(report.fraud)}
    if report.source is not None:
        label["source"] = report.source
    if report.retracted:
        label["retracted"] = True
    if report.reported_at is not None:
        label["reported_at"] = profile.clock.write(report.reported_at)
    return msgspec.json.encode(label)


def replay_header(place: int, labelled: bool) -> list[tuple[str, str | bytes | None]]:
    """A replayed transaction's place in its file, and whether the labels that were sent tell its outcome."""
    return [(_REPLAYED, b"%d %d" % (place, labelled))]


def read_replay_header(headers: Mapping[str, str]) -> tuple[int | None, bool | None]:
    found = re.fullmatch(r"(\d{1,15}) ([01])", headers.get(_REPLAYED, ""), re.A)
    return (int(found[1]), found[2] == "1") if found else (None, None)
