"""Users' names in a profile's text."""

import json
import re

_SQL_WORDS = {
    "and",
    "or",
    "not",
    "in",
    "between",
    "is",
    "null",
    "case",
    "when",
    "then",
    "else",
    "end",
    "like",
}


def quoted(text: str) -> str:
    # TOML's strings are JSON's, but for this one character.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def in_sql(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name.lower() not in {
        *_SQL_WORDS,
        "true",
        "false",
    }
    return name if plain else '"{}"'.format(name.replace('"', '""'))
