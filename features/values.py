"""What one value means, however a file or a producer spelled it."""

import hashlib
import math
import os
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from features.errors import BadInput

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"}
    | {"null", "Null", "NULL", "(null)", "[NULL]", "None", r"\N"}
)
TRUE = frozenset({"T", "TRUE", "True", "true"})
FALSE = frozenset({"F", "FALSE", "False", "false"})
LARGEST = 1e15
"""No number may pass this size: its square must still fit the 32-bit floats of history."""
LONGEST = 1000
"""Characters in a text that is read. An alert may quote it several times, and must fit a Kafka message."""

MAX_TEXT = 200
"""Characters in an id or a label's source."""
LONG = 2**24
"""From this size on, a 32-bit float cannot tell neighbouring codes apart."""

Code = tuple[float, str | None]
"""A value of a coded or numeric key column: its number and, if it is LONG, its exact text."""

_NO_NUMBER = MISSING | {"-", "#DIV/0!", "#NUM!", "#VALUE!"}
_ANSWERS = dict.fromkeys(
    ("yes", "y", "true", "t", "ja", "wahr", "oui", "vrai", "sí", "fraud", "fraudulent"), 1
)
_ANSWERS |= dict.fromkeys(("no", "n", "false", "f", "nein", "falsch", "non", "faux", "not fraud"), 0)
_ANSWERS |= dict.fromkeys(("legit", "legitimate", "genuine"), 0)
_INEXACT = "expected text, as the number is too long to be exact"
_DIGITS = re.compile(r"[-+]?[0-9]+")
_SCIENTIFIC = re.compile(r"-?[1-9](?:[.,]([0-9]+))?[eE]\+([0-9]{2,3})")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_CONCEALED = re.compile("#[0-9a-f]{20}")


class Rounded(ValueError):
    """A code that lost digits before it came here, and so may stand for many."""

    def __init__(self) -> None:
        super().__init__(
            "which looks like a long code that a spreadsheet has rounded. "
            "Take it from its source again, and keep it as text"
        )


def text_of(value: object) -> str | None:
    """The one spelling of a category, key part or id: 315, 315.0 and "315" are all "315".

    Returns None for a missing value, and raises ValueError for a list, an object, infinity or a rounded code.
    """
    if type(value) is int:
        return str(value) if value.bit_length() <= 63 else text_of(str(value))
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())
        if len(text) > LONGEST:
            raise ValueError(f"expected at most {LONGEST:,} characters")
        if text in MISSING:
            return None
        if text in TRUE or text in FALSE:
            return text[0].upper()
        if "+" in text and lost_digits(text):
            raise Rounded
        return whole[1] if "." in text and (whole := _WHOLE.fullmatch(text)) else text
    if isinstance(value, bool):
        return "T" if value else "F"
    if value is None or value != value:
        return None
    if not isinstance(value, float) or math.isinf(value):
        raise ValueError("expected text or a finite number")
    if abs(value) >= 2**53:
        raise ValueError(_INEXACT)
    # A parser has dropped the exponent, but a spreadsheet's six digits still show.
    if abs(value) >= 1e14 and value == float(f"{value:.5e}") != float(f"{value:.0e}"):
        raise Rounded
    return str(int(value)) if value.is_integer() else repr(value)


def lost_digits(text: str) -> bool:
    """Spreadsheets write numbers of 12 digits or more as 4.00012E+15, which 12E45 is not like."""
    parts = _SCIENTIFIC.fullmatch(text)
    return parts is not None and int(parts[2]) > max(10, len(parts[1] or ""))


def short_text(value: object) -> str | None:
    """An id or a label's source. Raises ValueError."""
    if type(value) is int:
        # Past 63 bits, one JSON reader or another rounds, and would join the wrong label or identity.
        if value.bit_length() > 63:
            raise ValueError(_INEXACT)
        return str(value)
    if (text := text_of(value)) is not None and len(text) > MAX_TEXT:
        raise ValueError(f"expected at most {MAX_TEXT} characters")
    return text


def number_of(value: object) -> float:
    """The value as a number, or NaN if it is missing. Raises ValueError that says what was expected."""
    if isinstance(value, str):
        value = value.strip()
        value = None if value in _NO_NUMBER else 1 if value in TRUE else 0 if value in FALSE else value
    try:
        number = math.nan if value is None else float(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        raise ValueError("expected a number") from None
    except OverflowError:
        number = math.inf
    if abs(number) > LARGEST:
        raise ValueError(f"expected a finite number within ±{LARGEST:g}")
    return number


def exact_code(value: object) -> Code:
    """A whole number may have any length, and its number then stops at LARGEST. Raises ValueError."""
    if (text := text_of(value)) and _DIGITS.fullmatch(text):
        whole = int(text)
        return float(max(-LARGEST, min(whole, LARGEST))), str(whole) if abs(whole) >= LONG else None
    number = number_of(value)
    return number, str(int(number) if number.is_integer() else number) if abs(number) >= LONG else None


def flag_of(value: object) -> float:
    """1 or 0 for yes or no in any spelling, or NaN if it is missing. Raises ValueError."""
    if isinstance(value, str):
        value = _ANSWERS.get(value.strip().lower(), value.strip("'"))
    with suppress(ValueError):
        if (flag := number_of(value)) in (0, 1) or math.isnan(flag):
            return flag
    raise ValueError("expected 1 or 0, true or false, or yes or no")


@lru_cache(maxsize=1 << 16)
def token_of(text: str) -> int:
    """A text's stand-in inside arrays: a 64-bit hash that is never 0, which marks a missing value."""
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) | 1


def is_concealed(text: str) -> bool:
    return _CONCEALED.fullmatch(text) is not None


def conceal(text: str) -> str:
    """The keyed hash that stands for a secret value everywhere past the reader. A hash stays as it is."""
    if is_concealed(text):
        return text
    key = os.environ.get("FRAUDLINE_SECRET_KEY", "")
    if len(key) < 16:
        raise BadInput(
            "The profile has secret columns, so FRAUDLINE_SECRET_KEY must hold a key of at least 16 "
            "characters, the same for every command. Make one with: openssl rand -hex 32"
        )
    digest = hashlib.blake2b(text.encode(), key=hashlib.blake2b(key.encode()).digest(), digest_size=10)
    return "#" + digest.hexdigest()


def public_id(text: str) -> int | str:
    """An id as it goes into JSON: a number if every JSON reader would keep it exactly, else text."""
    plain = text.isdigit() and text.isascii() and len(text) <= 15 and (text[0] != "0" or text == "0")
    return int(text) if plain else text


def format_number(number: float) -> str:
    """A number as people read it: all of its whole part, and a few decimals."""
    return f"{number:.{2 if abs(number) >= 10 else 3}f}".rstrip("0").rstrip(".")
