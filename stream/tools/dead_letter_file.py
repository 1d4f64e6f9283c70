"""Dead letters as JSON Lines that a person or jq can mend, and that keep every byte of the original."""

import base64
import json
from pathlib import Path

import msgspec

from features.errors import BadInput
from stream.settings import INPUTS, Settings, Topic
from stream.tools.dead_letters import DeadLetter


class _Line(msgspec.Struct):
    """What `resend` needs. The other fields are for the reader."""

    topic: str
    message: msgspec.Raw = msgspec.Raw()
    base64: bytes | None = None


def letter_line(letter: DeadLetter) -> bytes:
    """`message` is the object itself where that loses nothing, else its text. Other bytes go in `base64`."""
    head = {name: getattr(letter, name) for name in ("topic", "partition", "offset", "cause", "reason")}
    head["key"] = None if letter.key is None else letter.key.decode(errors="backslashreplace")
    head |= {} if letter.cut_from is None else {"cut_from": letter.cut_from}
    try:
        text = None if letter.value is None else letter.value.decode()
        body = f'"message": {text if text and _stands_alone(text) else json.dumps(text)}'
    except UnicodeError:
        body = f'"base64": "{base64.b64encode(letter.value or b"").decode()}"'
    return f"{json.dumps(head)[:-1]}, {body}}}\n".encode()


def _stands_alone(text: str) -> bool:
    """Whether the text is one JSON object that fits on a line, and that jq and a terminal take as it is."""
    # jq gives up on a whole file at a value nested 256 deep, or at half a surrogate pair.
    if not (text[0] + text[-1] == "{}" and text.isprintable() and text.count("{") + text.count("[") < 100):
        return False
    try:
        return all(not isinstance(n, int) or abs(n) <= 2**53 for n in msgspec.json.decode(text).values())
    except msgspec.DecodeError:
        return False


def read_lines(path: Path, settings: Settings) -> dict[int, tuple[Topic, bytes | None]]:
    """Each message with its topic, by line number. Raises BadInput at the first line that is not a letter."""
    topics = {settings.topic(topic): topic for topic in INPUTS}
    found = {}
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, text in enumerate(file, 1):
                if text.strip():
                    found[number] = _read(text, topics, f"{path} line {number}")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return found


def _read(text: str, topics: dict[str, Topic], where: str) -> tuple[Topic, bytes | None]:
    try:
        line = msgspec.json.decode(text, type=_Line)
        message = bytes(line.message)
        if message.startswith(b'"'):
            message = msgspec.json.decode(message, type=str).encode()
        elif message == b"null" or not message:
            message = None  # type: ignore[assignment]
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(
            f"{where} is not a letter: {error}. Keep one JSON object a line, as `dead-letters export` and "
            "`jq -c` write them. Nothing was sent."
        ) from None
    if line.topic not in topics:
        raise BadInput(
            f"{where}: the topic is {json.dumps(line.topic[:250])}, and this namespace reads "
            f"{', '.join(topics)}. Check FRAUDLINE_NAMESPACE. Nothing was sent."
        )
    return topics[line.topic], line.base64 if message is None else message
