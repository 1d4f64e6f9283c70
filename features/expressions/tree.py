"""An expression as a tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "time", "text", "null"]
"""A time is a number of seconds. A condition is the number 1 or 0, or missing."""

CONDITIONS = ("=", "<>", "<", "<=", ">", ">=", "and", "or", "not", "in", "between", "like", "is null")


class Wrong(ValueError):
    """What is wrong with an expression. The caller adds where it stands."""


@dataclass(frozen=True)
class Node:
    """The parser's leaves are "name" and "literal". Checking turns each name into one of these:

    "column" (of the schema), "time" and "amount" (the transaction's), "derived", "source" (a value of another
    family) and, in a rule, "score".
    """

    op: str
    args: tuple[Node, ...] = ()
    value: str | float | None = None
    kind: Kind = "number"
    hashed: bool = False
    """Whether it gives the hash of a secret."""

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @property
    def name(self) -> str:
        return str(self.value)


def literal(value: str | float | None) -> Node:
    return Node(
        "literal", (), value, "null" if value is None else "text" if isinstance(value, str) else "number"
    )
