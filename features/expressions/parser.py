"""Text into a tree, by sqlglot. Whatever the subset lacks is refused."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError, TokenError
from sqlglot.parser import Parser as SqlParser
from sqlglot.tokens import Tokenizer as SqlTokenizer

from features.expressions.tree import Node, Wrong, literal

MAX_LENGTH = 10_000
MAX_DEPTH = 24

_KEYWORDS = "AND OR NOT IN BETWEEN IS NULL CASE WHEN THEN ELSE END LIKE TRUE FALSE <= >= <> != == ||"
_OPERATORS: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.DPipe: "||",
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_NESTING = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
_TOO_DEEP = f"it is nested deeper than {MAX_DEPTH} levels. Give a part of it a name under [derived]"


class _Subset(Dialect):
    """Any other word of SQL, such as `long` or `order`, is a plain name, and any call is a plain function."""

    class Tokenizer(SqlTokenizer):
        KEYWORDS: ClassVar[Any] = {word: SqlTokenizer.KEYWORDS[word] for word in _KEYWORDS.split()}

    class Parser(SqlParser):
        FUNCTIONS: ClassVar[Any] = {}
        FUNCTION_PARSERS: ClassVar[Any] = {}
        NO_PAREN_FUNCTION_PARSERS: ClassVar[Any] = {"CASE": SqlParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """Raises Wrong."""
    if len(text) > MAX_LENGTH:
        raise Wrong(f"it is longer than {MAX_LENGTH:,} characters")
    dialect = _Subset()
    try:
        if not (tokens := dialect.tokenize(text)):
            raise Wrong("it is empty")
        if max(accumulate(_NESTING.get(token.token_type, 0) for token in tokens)) > MAX_DEPTH:
            raise Wrong(_TOO_DEEP)
        parsed = dialect.parser().parse_into(exp.Condition, tokens, text)
    except TokenError:
        raise Wrong("a quote or a comment is never closed") from None
    except ParseError as error:
        fault = error.errors[0]
        found, before = fault["highlight"], fault["start_context"][-30:].strip()
        raise Wrong(f"it cannot be read at `{found}`" + (f", after `{before}`" if before else "")) from None
    except RecursionError:
        raise Wrong(_TOO_DEEP) from None
    if len(parsed) != 1 or parsed[0] is None:
        raise Wrong("it must be one expression")
    return _convert(parsed[0], 0)


def without_comments(text: str) -> str:
    tokens = _Subset().tokenize(text)
    gaps = ["", *(text[one.end + 1 : other.start] for one, other in pairwise(tokens))]
    spaced = zip((" " if gap.strip() else gap for gap in gaps), tokens, strict=True)
    return "".join(gap + text[token.start : token.end + 1] for gap, token in spaced)


def replace_values(text: str, new: Callable[[str], str | None]) -> str:
    """The text, with a quoted text in the place of each written value for which `new` gives one."""
    for token in reversed(_Subset().tokenize(text)):
        if token.token_type in (TokenType.STRING, TokenType.NUMBER) and (value := new(token.text)):
            text = f"{text[: token.start]}{exp.Literal.string(value).sql()}{text[token.end + 1 :]}"
    return text


def _convert(node: Any, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise Wrong(_TOO_DEEP)

    def branch(op: str, *args: Any) -> Node:
        return Node(op, tuple(_convert(arg, depth + 1) for arg in args))

    def negated(inner: Node) -> Node:
        return Node("not", (inner,)) if node.args.get("negate") else inner

    match node:
        case exp.Paren():
            return _convert(node.this, depth)
        case exp.Column() if isinstance(node.this, exp.Identifier):
            return Node("name", value=".".join(part.name for part in node.parts))
        case exp.Literal():
            return literal(node.this if node.is_string else _number(node.this))
        case exp.Boolean():
            return Node("literal", value=bool(node.this))
        case exp.Null():
            return literal(None)
        case exp.And() | exp.Or():
            return branch(node.key, *node.flatten())
        case exp.Not():
            return branch("not", node.this)
        case exp.Neg():
            inner = _convert(node.this, depth + 1)
            return literal(-inner.value) if isinstance(inner.value, float) else Node("negative", (inner,))
        case exp.Is() if isinstance(node.expression, exp.Null):
            return negated(branch("is null", node.this))
        case exp.Like():
            return negated(branch("like", node.this, node.expression))
        case exp.In() if node.expressions:
            return branch("in", node.this, *node.expressions)
        case exp.Between() if not node.args.get("symmetric"):
            return branch("between", node.this, node.args["low"], node.args["high"])
        case exp.Case():
            tests = [
                exp.EQ(this=node.this.copy(), expression=w.this) if node.this else w.this
                for w in node.args["ifs"]
            ]
            pairs = zip(tests, (when.args["true"] for when in node.args["ifs"]), strict=True)
            return branch(
                "case", *(part for pair in pairs for part in pair), node.args.get("default") or exp.Null()
            )
        case exp.Anonymous():
            return Node("call", branch("", *node.expressions).args, node.name.lower())
        case _ if type(node) in _OPERATORS:
            return branch(_OPERATORS[type(node)], node.this, node.expression)
    raise Wrong(f"`{node.sql()[:60] if node else ''}` is not part of the language")


def _number(text: str) -> float:
    if not re.fullmatch(r"[\d.]+(e[-+]?\d+)?", text, re.I) or math.isinf(number := float(text)):
        raise Wrong(f"`{text[:60]}` is not a number")
    if text.isdigit() and int(text) != number:
        raise Wrong(f"{text[:60]} has too many digits for a number. Write it as text, in single quotes")
    return number
