"""For the commands that need only Redis, yet go by what people have decided."""

from features.errors import BadInput
from fraudline.terminal import say
from ingest.files.transactions import TransactionFile
from stream.clients.kafka import reach
from stream.errors import Unavailable
from stream.state.control import Control
from stream.state.namespace import Namespace


def restore_control(namespace: Namespace) -> None:
    """A Redis with no copy of the control topic is new, or has been emptied while no worker ran."""
    if namespace.checkpoint().text("control"):
        return
    try:
        topics = reach(namespace.settings, patience=1)[1].topics
    except Unavailable:
        say("Kafka does not answer, so the namespace is taken for a new one: no lists, rules or erasures.")
        return
    if namespace.settings.topic("control") in topics:
        Control(namespace).catch_up()


def check_numbering(space: Namespace, file: TransactionFile) -> None:
    """Raises BadInput if another file's row numbers are ids here, as they would get this one's labels."""
    if (
        file.numbered
        and (first := space.records(["1"])[0])
        and first.time == first.time
        and first.time not in file.times
    ):
        raise BadInput(
            f"{file.name} has no ids, and its row numbers stand for another file's rows in this namespace. "
            "Give the rows ids, or run `fraudline reset` and name both files at once."
        )
