"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

File = Annotated[
    list[Path],
    Argument(
        metavar="FILE...",
        help="Transactions: CSV, Parquet, JSON, a workbook, a zip, a folder or an archive.",
    ),
]
Identity = Annotated[Path | None, Option(metavar="FILE", help="Identities, joined by id.")]
ProfilePath = Annotated[
    Path | None, Option("--profile", metavar="TOML", help="Which column means what.  [default: IEEE-CIS]")
]
LabelDelay = Annotated[
    str | None,
    Option(
        metavar="DELAY", help="How long a fraud takes to be reported, or 'none'.  [default: the bundle's]"
    ),
]
Labels = Annotated[
    Path | None, Option(metavar="FILE", help="Real reports, with the fields of the labels topic.")
]
BundlePath = Annotated[
    Path | None, Option("--bundle", metavar="BUNDLE", help="The folder that `train` wrote.")
]
ProfileAlone = Annotated[
    Path | None,
    Option(
        "--profile", metavar="TOML", help="Alone, for no model. With --bundle, to read the file another way."
    ),
]
History = Annotated[Path | None, Option(metavar="FILE", help="Earlier transactions, read first.")]
HistoryIdentity = Annotated[Path | None, Option(metavar="FILE", help="Their identities.")]
NoHistory = Annotated[bool, Option("--no-history", help="Take a later file as if all its clients were new.")]
Json = Annotated[bool, Option("--json", help="One JSON object.")]
Shop = Annotated[bool, Option("--shop", help="Make up a shop's payments, with attacks that cross cards.")]

KafkaAddress = Annotated[
    str | None, Option(metavar="SERVERS", help="Bootstrap servers.  [env: FRAUDLINE_KAFKA]")
]
RedisAddress = Annotated[str | None, Option(metavar="URL", help="Redis address.  [env: FRAUDLINE_REDIS]")]
NamespaceName = Annotated[
    str | None, Option(metavar="NAME", help="Prefix of topics and keys.  [env: FRAUDLINE_NAMESPACE]")
]
