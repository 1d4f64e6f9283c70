"""Alerts as a table on standard output that grows as they come."""

import shutil
import textwrap
from collections.abc import Sequence

from fraudline.terminal import plain
from scoring.outputs import Alert

_ROW = "{:>10}  {:>5}  {:>10}  {}"
_INDENT = len(_ROW.format("", "", "", ""))


class AlertTable:
    def __init__(self) -> None:
        self._headed = False

    def show(self, alerts: Sequence[Alert]) -> None:
        if alerts and not self._headed:
            print(_ROW.format("id", "score", "amount", "client, and why"))
            self._headed = True
        width = max(shutil.get_terminal_size((160, 0)).columns, _INDENT + 30)
        wrap = textwrap.TextWrapper(width, " " * _INDENT, " " * (_INDENT + 2)).fill
        for alert in alerts:
            notes = ["partial"] * alert.client.partial + [f"revision {alert.revision}"] * bool(alert.revision)
            notes += [] if alert.flagged else ["no longer flagged"]
            notes += ["declined"] if alert.action == "decline" else []
            client = alert.client.text + (f" ({', '.join(notes)})" if notes else "")
            why = [f"{alert.listed.action} list: {alert.listed.reason}"] if alert.listed else []
            why += [link.text for link in alert.links[:1]]
            why += [reason.text for reason in alert.reasons if reason.is_rule]
            weighed = [reason for reason in alert.reasons if not reason.is_rule][:3]
            why.append("; ".join(f"{reason.text} ({reason.weight:+.1f})" for reason in weighed))
            score = "" if alert.score is None else f"{alert.score:.3f}"
            print(plain(_ROW.format(alert.id, score, f"{alert.amount:,.2f}", client)))
            for line in filter(None, why):
                print(wrap(plain(line)))
        print(end="", flush=True)
