"""The names and wording of history's numbers. They stand apart, since expressions may read them."""

from collections.abc import Iterable

_DESCRIPTIONS = {
    "transactions": "{key} has made {value} earlier transactions",
    "since_first": "{key} was first seen {span} ago",
    "since_latest": "{key} was last seen {span} ago",
    "mean_amount": "the mean earlier amount of {key} is {value}",
    "amount_spread": "the earlier amounts of {key} have a spread of {value}",
    "amount_to_mean": "the amount is {value} times the mean of {key}",
    "amount_deviations": "the amount is {value} standard deviations from the mean of {key}",
    "amount_to_latest": "the amount is {value} times the previous one of {key}",
    "hour_count": "{key} made about {whole} transactions in the last hour",
    "day_count": "{key} made about {whole} transactions in the last day",
    "week_count": "{key} made about {whole} transactions in the last week",
}
"""In the order in which `history_state.advance` gives them."""


def source(key: str, statistic: str) -> str:
    return f"history:{key}:{statistic}"


def statistics(tracked: Iterable[str]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Those of one key, each with its description and the tracked column that it reads, if any."""
    found: dict[str, tuple[str, tuple[str, ...]]] = {name: (text, ()) for name, text in _DESCRIPTIONS.items()}
    for column in tracked:
        name = column.replace("{", "{{").replace("}", "}}")
        found[f"mean_of_{column}"] = f"the mean earlier {name} of {{key}} is {{value}}", (column,)
        found[f"change_of_{column}"] = f"{name} differs by {{value}} from the mean of {{key}}", (column,)
    return found
