from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fraudline.options import NamespaceName, RedisAddress
from fraudline.terminal import plain

if TYPE_CHECKING:
    from stream.tools.explain import Explanation


def explain(
    id_: Annotated[str, Argument(metavar="ID", help="The transaction's id.")],
    as_json: Annotated[bool, Option("--json", help="One JSON object, with every input.")] = False,
    redis: RedisAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Show the reasons for any recent or archived decision."""
    import msgspec

    from stream.state.namespace import open_namespace
    from stream.tools.explain import explanation

    found = explanation(open_namespace(redis=redis, namespace=namespace), id_)
    print(msgspec.json.encode(found).decode() if as_json else "\n".join(map(plain, _lines(found))))


def _lines(found: Explanation) -> Iterator[str]:
    outcome = "declined" if found.action == "decline" else "flagged" if found.flagged else "not flagged"
    score = "" if found.score is None else f": score {found.score:.4f}, threshold {found.threshold:.4f}"
    yield f"Transaction {found.id} was {outcome}{score}."
    yield from (f"It was decided by {reason.text}." for reason in found.reasons if reason.is_rule)
    if found.rules:
        yield f"Rules of set {found.rule_set} that matched: {', '.join(found.rules)}."
    if found.listed:
        yield f"The {found.listed.action} list decided, and not the score: {found.listed.reason}"
    revised = ", revised after a late identity" if found.revision else ""
    served = "Profile" if found.score is None else "Model"
    yield f"{served} {found.model}{revised}. Amount {found.amount:,.2f} at time {found.time}."
    partial = " (partial, so it may not tell one person)" if found.client.partial else ""
    yield f"Client: {found.client.text}{partial}. Earlier transactions: {found.history.transactions:,}."
    yield from (f"{link.text}." for link in found.links)
    raising = [reason for reason in found.reasons if reason.weight > 0]
    for title, reasons in (("Raised the score", raising), ("Lowered it", found.against)):
        if reasons:
            yield from ("", f"{title} (log-odds):")
            yield from (f"  {reason.weight:+.2f}  {reason.text}" for reason in reasons)
    if found.inputs is None:
        yield from ("", "This is its stored alert. Its inputs have left the late-identity window.")
