"""A signal's value in plain words: "14 different cards used device dev_7f in 10 minutes"."""

import re
from collections.abc import Mapping

from features.clock import describe_span
from features.definitions import Definitions, Signal
from features.expressions.evaluator import Evaluator
from features.keys import code_text
from features.rows import Rows
from features.values import format_number

_PAYERS = re.compile(r"card|customer|client|account|user|email", re.I)


def key_texts(definitions: Definitions, evaluator: Evaluator, rows: Rows) -> list[dict[str, str]]:
    """Each row's values of the parts of the signals' keys, leaving out the missing."""
    parts = {
        part: node
        for s in definitions.signals.values()
        for part, node in zip(s.settings.by, s.by, strict=True)
    }
    texts: list[dict[str, str]] = [{} for _ in rows.ids] if parts else []
    for part, node in parts.items():
        codes, values = evaluator.codes(node).tolist(), evaluator.values(node).tolist()
        for own, code, value in zip(texts, codes, values, strict=True):
            if code:
                is_code = node.op == "column" or node.kind == "text"
                own[part] = code_text(code, rows.vocabulary) if is_code else format_number(value)
    return texts


def describe_signal(name: str, signal: Signal, value: float | None, fields: Mapping[str, str]) -> str:
    settings = signal.settings
    if lacking := [part for part in settings.by if part not in fields]:
        return f"the payment has no {_noun(lacking[0])}"
    key = " and ".join(f"{_noun(part)} {fields[part]}" for part in settings.by)
    window = f" in {describe_span(signal.window)}" if settings.within else " so far"
    only = f", counting those where {settings.where}" if settings.where else ""
    if value is None:
        return (
            f"no earlier payment used {key}{window}{only}"
            if settings.since
            else f"{name} is not known for {key}"
        )
    shown, of = format_number(value), _noun(getattr(settings, signal.measure, None) or "")
    match signal.measure:
        case "first" if not value:
            return f"{key} is new, 0 seconds old{only}"
        case "first" | "latest":
            which = "first" if signal.measure == "first" else "last"
            return f"{key} was {which} seen {describe_span(value)} ago{only}"
        case "count":
            having = "" if settings.count == "*" else f" with a value for {of}"
            return f"{shown} {'payment' if value == 1 else 'payments'}{having} used {key}{window}{only}"
        case "distinct":
            several = plural(of) if re.fullmatch(r"[A-Za-z ]*[a-z](?<! to)", of) else f"values of {of}"
            counted = f"1 {of}" if value == 1 else f"{shown} different {several}"
            return f"{counted} {'used' if _PAYERS.search(of) else 'came with'} {key}{window}{only}"
    measure = {"sum": "total", "min": "least", "max": "greatest"}.get(signal.measure, signal.measure)
    return f"the {measure} of `{of}` for {key}{window} is {shown}{only}"


def _noun(column: str) -> str:
    """For device_id it is "device". An expression stays as it is."""
    if not re.fullmatch(r"\w+", column):
        return column
    return re.sub(r"(?<=\w)(_id|_ID|(?<=[a-z])Id)$", "", column).replace("_", " ")


def plural(noun: str) -> str:
    return (
        f"{noun}es" if noun.endswith(("s", "x", "ch", "sh")) else re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    )
