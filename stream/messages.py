"""The topics' messages, for programs that read alerts or report labels."""

import msgspec

from features.labels import Report
from features.profile import Profile
from features.values import public_id
from scoring.outputs import Alert, Score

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
