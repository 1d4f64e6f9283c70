"""A JSON message as a dict, within limits of size and depth."""

import codecs
import json
import math
import re
from typing import Any

import orjson

from ingest.messages.fields import Document, Rejected

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
_BARE_NAN = re.compile(rb'":(?<=\w":) ?NaN')
"""A quote that follows a letter or digit can only end a string, so this never matches inside one."""
_PAST_64_BITS = re.compile(rb"[:\s-][0-9]{19}")


def parse(message: bytes | None) -> Document:
    """With whole numbers exact at any length. Raises Rejected."""
    document = parse_quickly(message)
    return _parse_as_python(message) if message and _PAST_64_BITS.search(message) else document


def parse_quickly(message: bytes | None) -> Document:
    """A whole number past 64 bits may come as a rounded float."""
    if message is None:
        raise Rejected("tombstone", "The message has no value.")
    check_size(message)
    try:
        document = orjson.loads(message)
    except orjson.JSONDecodeError:
        try:  # Mostly for a bare NaN, and this costs a third of Python's own parser.
            document = orjson.loads(_BARE_NAN.sub(b'":null', message))
        except orjson.JSONDecodeError:
            document = _parse_as_python(message)
    if type(document) is not dict:
        raise Rejected("not-json", "The message is JSON, but not an object.")
    nested = message.find(b"{", 1) > 0 or b"[" in message
    if nested and message.count(b"{") + message.count(b"[") > MAX_DEPTH:
        level: list[Any] = [document]
        for _ in range(MAX_DEPTH):
            inner = (value for part in level for value in (part.values() if type(part) is dict else part))
            if not (level := [value for value in inner if type(value) in (dict, list)]):
                break
        else:
            raise _too_deep()
    return document


def check_size(message: bytes) -> None:
    if len(message) > MAX_BYTES:
        raise Rejected(
            "too-large", f"The message has {len(message):,} bytes, and the limit is {MAX_BYTES:,}."
        )


def _too_deep() -> Rejected:
    return Rejected("too-deep", f"The message is nested deeper than {MAX_DEPTH} levels.")


def _parse_as_python(message: bytes) -> Any:
    """Python's json writes NaN and Infinity bare, which is not JSON, and only it reads them."""
    try:
        document = json.loads(message.removeprefix(codecs.BOM_UTF8).decode())
        # Only this parser lets through half of a surrogate pair, which no output could hold.
        if b"\\ud" in message.lower():
            json.dumps(document, ensure_ascii=False).encode()
    except RecursionError:
        raise _too_deep() from None
    except UnicodeError:
        raise Rejected("not-json", "The message is not UTF-8 text.") from None
    except ValueError as error:
        raise Rejected("not-json", f"The message is not JSON: {error}.") from None
    for field, value in document.items() if type(document) is dict else ():
        if value in (math.inf, -math.inf):
            raise Rejected("bad-value", f"{field[:60]} is infinite, expected a finite number.")
    return document
