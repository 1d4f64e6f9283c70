"""What a message's fields must hold, whatever its format. Each check raises Rejected, and names the field."""

import json
import re
from collections.abc import Callable
from typing import Any

from features.profile import Profile
from features.values import LARGEST
from ingest.notations import read_number

Document = dict[str, Any]
BASE64 = re.compile(r"([A-Za-z0-9+/]{4}){0,10}[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}")
_SCALE_ADVICE = " If it is a decimal of Kafka Connect's, give its scale under decimals in the profile."


class Rejected(Exception):
    """Why a message is a dead letter: a short `cause` to count by, and a `reason` that names the field."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.cause, self.reason = cause, reason.encode(errors="replace").decode()


class PassedOver(Rejected):
    """A database's change to a row that it had sent before. It is counted, and is no dead letter."""

    def __init__(self, change: str) -> None:
        super().__init__(
            change, f"The message is a change event ({change}), and only an insert is a payment."
        )


def bad_time(profile: Profile, name: str, time: float) -> Rejected:
    reason = (
        f"{name} is {profile.clock.describe(time)}, far from the stream's own time. "
        "Check its unit and year. If traffic really paused for so long, raise FRAUDLINE_TIME_JUMP."
    )
    return Rejected("bad-time", reason)


class Fields:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._read_time = profile, profile.clock.read
        self._earliest, self._latest = profile.times

    def optional[Value](self, name: str, written: object, read: Callable[[object], Value]) -> Value:
        try:
            return read(written)
        except ValueError as error:
            reason = f"{name} is {self._shown(name, written)}, {error}."
            is_base64 = isinstance(written, str) and BASE64.fullmatch(written) and not written.islower()
            reason += _SCALE_ADVICE if is_base64 and "number" in reason else ""
            raise Rejected("bad-value", reason) from None

    def required[Value](self, name: str, written: object, read: Callable[[object], Value | None]) -> Value:
        value = self.optional(name, written, read)
        if value is None or value != value:
            raise Rejected("missing-field", f"{name} is missing.")
        if type(written) is bool and name != self._profile.label:
            raise Rejected("bad-value", f"{name} is {self._shown(name, written)}, expected a value.")
        return value

    def amount(self, written: object) -> float:
        if type(written) is float and -LARGEST <= written <= LARGEST:
            return written
        return self.required(self._profile.amount, written, read_number)

    def time(self, name: str, written: object) -> float:
        try:
            time = self._read_time(written)
            if self._earliest <= time <= self._latest and type(written) is not bool:
                return time
        except ValueError:
            pass
        self.required(name, written, self._read_time)  # It names any other fault than the range.
        limits = " to ".join(str(self._profile.clock.write(limit)) for limit in self._profile.times)
        raise Rejected(
            "bad-time", f"{name} is {self._shown(name, written)}, outside the profile's range of {limits}."
        )

    def _shown(self, name: str, written: object) -> str:
        if type(written) in (dict, list):
            return "an object" if type(written) is dict else "a list"
        return "not usable" if name in self._profile.secret else json.dumps(written)[:60]
