"""For the commands that need only Redis, yet go by what people have decided."""

from fraudline.terminal import say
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
