import sys
from typing import Annotated

from typer import Option

from fraudline.options import KafkaAddress, NamespaceName


def alerts(
    as_json: Annotated[bool, Option("--json", help="One JSON object a line.")] = False,
    from_beginning: Annotated[
        bool, Option("--from-beginning", help="Start with the oldest alert kept.")
    ] = False,
    follow: Annotated[bool, Option(help="Wait for new alerts, until Ctrl-C.")] = True,
    kafka: KafkaAddress = None,
    namespace: NamespaceName = None,
) -> None:
    """Show alerts as they come."""
    from fraudline.alert_table import AlertTable
    from fraudline.terminal import say
    from stream.settings import load_settings
    from stream.tools.alerts import read_alerts

    settings = load_settings(kafka=kafka, namespace=namespace)
    table = AlertTable()
    if follow:
        say(f"Reading {settings.topic('alerts')}. Ctrl-C stops.")
    try:
        for batch in read_alerts(settings, from_beginning or not follow, follow, say):
            if as_json:
                sys.stdout.buffer.writelines(message + b"\n" for _, message in batch)
                sys.stdout.flush()
            else:
                table.show([alert for alert, _ in batch])
    except KeyboardInterrupt:
        return
