"""Gives each name of a parsed expression its meaning, and each part its kind."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from features.clock import Clock
from features.expressions.functions import FUNCTIONS, LONGEST_OF_A_SECRET
from features.expressions.tree import Kind, Node, Wrong, literal
from features.values import conceal, text_of


@dataclass(frozen=True)
class Reading:
    """A column that is made as its field is read: a date in seconds, a text, or a part of a secret."""

    function: str
    column: str
    arguments: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.function}({', '.join([self.column, *(f'{value:g}' for value in self.arguments)])})"


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    by_case = {other.lower(): other for other in known}
    close = get_close_matches(name.lower(), by_case, 1, cutoff=0.4)
    return f". The nearest known name is `{by_case[close[0]]}`" if close else ""


@dataclass
class Checker:
    """A column that the profile does not declare is a number, unless an expression uses it as text or a date.

    The checker remembers such uses, so check all expressions once, and then again for the result.
    """

    names: dict[str, Node]
    """The meaning of each name that is declared."""
    barred: Mapping[str, str]
    """The names that must not be read, each with the reason."""
    secret: Collection[str]
    readings: dict[str, Reading] = field(default_factory=dict)
    concealed: set[str] = field(default_factory=set)
    """The values of secrets that the expressions write out."""

    def check(self, node: Node) -> Node:
        if node.op == "name":
            return self._look_up(node.name)
        args = [self.check(arg) for arg in node.args]
        match node.op:
            case "literal":
                return node
            case "call":
                return self._call(node.name, args)
            case "case":
                return self._case(args[:-1:2], [*args[1::2], args[-1]])
            case "=" | "<>" | "<" | "<=" | ">" | ">=" | "in" | "between":
                if node.op == "in" and any(arg.op != "literal" for arg in args[1:]):
                    raise Wrong("IN takes a list of values that are written out")
                if any(arg.op == "literal" and arg.value == "" for arg in args):
                    raise Wrong("an empty text is missing, so write IS NULL or IS NOT NULL")
                args = self._alike(args, ordered=node.op not in ("=", "<>", "in"))
            case "like":
                if args[1].kind != "text" or args[1].op != "literal":
                    raise Wrong("LIKE takes a pattern in single quotes")
                args[0] = self._in_the_clear(args[0])
            case "||":
                return Node("||", tuple(map(self._in_the_clear, args)), kind="text")
            case "-" | "+" if "time" in (args[0].kind, args[1].kind):
                dated = node.op == "-" and all(arg.kind == "time" or self._may_be_a_date(arg) for arg in args)
                args = [self.as_kind(arg, "time" if dated else "number") for arg in args]
                return Node(node.op, tuple(args), kind="number" if dated else "time")
            case "is null":
                pass
            case _:
                args = [self.as_kind(arg, "number") for arg in args]
        return Node(node.op, tuple(args))

    def _look_up(self, name: str) -> Node:
        if name in self.barred:
            raise Wrong(f"`{name}` {self.barred[name]}")
        if name.startswith(("history:", "known:")) and name not in self.names:
            raise Wrong(f"`{name}` is not known{nearest(name, self.names)}")
        node = self.names.get(name) or Node("column", value=name)
        return replace(node, hashed=True) if name in self.secret else node

    def as_kind(self, node: Node, kind: Kind) -> Node:
        if kind == "time" and self._may_be_a_date(node):
            return self._date(node)
        if node.kind in (kind, "null") or "text" not in (node.kind, kind):
            return node
        if kind == "text" and self.is_undeclared(node):
            return self._declare(node, replace(node, kind="text"))
        if kind == "text" and node.op == "literal":
            return literal(text_of(node.value))
        raise Wrong(f"{_named(node)} is {_SPOKEN[node.kind]}, where {_SPOKEN[kind]} is expected")

    def _declare(self, column: Node, meaning: Node) -> Node:
        """An undeclared column keeps the meaning of its first use."""
        return self.names.setdefault(column.name, meaning)

    def is_undeclared(self, node: Node) -> bool:
        return node.op == "column" and node.name not in self.names and node.name not in self.readings

    def _may_be_a_date(self, node: Node) -> bool:
        plain_text = node.kind == "text" and node.op in ("column", "literal") and not node.hashed
        return self.is_undeclared(node) or (plain_text and node.name not in self.readings)

    def _date(self, node: Node) -> Node:
        if node.op == "literal":
            try:
                return replace(literal(Clock("datetime").read(node.value)), kind="time")
            except ValueError as error:
                raise Wrong(f"'{node.name[:60]}' is no time, {error}") from None
        date = self._read(Reading("timestamp", node.name), "time")
        return self._declare(node, date) if self.is_undeclared(node) else date

    def _read(self, reading: Reading, kind: Kind) -> Node:
        self.readings[reading.name] = reading
        return Node("column", value=reading.name, kind=kind)

    def _alike(self, args: list[Node], ordered: bool = False) -> list[Node]:
        """Values that are compared, or of which one is chosen, in one kind and spelling."""
        kinds = {arg.kind for arg in args}
        kind: Kind = "time" if "time" in kinds else "text" if "text" in kinds else "number"
        args = [
            self._in_the_clear(arg) if ordered and kind == "text" else self.as_kind(arg, kind) for arg in args
        ]
        hidden = any(arg.hashed for arg in args)
        if hidden and any(not arg.hashed and arg.op != "literal" for arg in args):
            raise Wrong("one of these values is secret and another is not. List both under `secret`")

        def spelled(arg: Node) -> Node:
            text = text_of(arg.value)
            if text and hidden:
                self.concealed.add(text)
                return literal(conceal(text))
            return literal(text)

        return [spelled(arg) if arg.op == "literal" and arg.kind == "text" else arg for arg in args]

    def _in_the_clear(self, node: Node) -> Node:
        if node.hashed:
            raise Wrong(f"{_named(node)} is secret, so only its hash is known. It can only be equal or not")
        return self.as_kind(node, "text")

    def _case(self, tests: list[Node], values: list[Node]) -> Node:
        values = self._alike(values)
        kind: Kind = next((value.kind for value in values if value.kind != "null"), "number")
        tests = [self.as_kind(test, "number") for test in tests]
        return Node("case", (*tests, *values), kind=kind, hashed=any(value.hashed for value in values))

    def _call(self, name: str, args: list[Node]) -> Node:
        if name == "coalesce" and args:
            return replace(self._case([], args), op="coalesce")
        if name == "nullif" and len(args) == 2:
            return replace(self._case([], args), op="nullif")
        if not (function := FUNCTIONS.get(name)):
            hint = nearest(name, [*FUNCTIONS, "coalesce", "nullif"])
            raise Wrong(f"there is no function `{name}` of {len(args)} arguments{hint}")
        takes = function.takes + function.takes[-1:] * (
            len(args) - len(function.takes) if function.repeats else 0
        )
        if not len(takes) - function.optional <= len(args) <= len(takes):
            raise Wrong(f"`{name}` takes {', '.join(_SPOKEN[kind] for kind in takes)}")
        if function.repeats and any(arg.kind == "time" for arg in args):
            return Node("call", tuple(self.as_kind(arg, "time") for arg in args), name, "time")
        if takes[0] != "text":
            return Node("call", tuple(map(self.as_kind, args, takes, strict=False)), name, function.gives)
        numbers = tuple(arg.value for arg in args[1:] if isinstance(arg.value, float) and arg.value >= 1)
        if len(numbers) < len(args) - 1:
            raise Wrong(f"the second argument of `{name}` must be a number from 1 up, written out")
        if args[0].op == "column" and args[0].hashed and name in LONGEST_OF_A_SECRET:
            if max(numbers, default=0) > (longest := LONGEST_OF_A_SECRET[name]):
                raise Wrong(f"`{args[0].name}` is secret, so `{name}` may keep at most {longest} of it")
            return self._read(Reading(name, args[0].name, numbers), "text")
        return Node("call", (self._in_the_clear(args[0]), *args[1:]), name, function.gives)


def _named(node: Node) -> str:
    return f"`{node.name}`" if node.op in ("column", "derived", "source", "literal") else "a part of it"


_SPOKEN: dict[Kind, str] = {"number": "a number", "time": "a time", "text": "a text", "null": "NULL"}
