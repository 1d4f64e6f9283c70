"""`make services`: runs the servers until stopped, and prints how to reach them."""

import os
import signal
import sys
from contextlib import suppress

from features.errors import Failure
from tests.servers.choice import NO_REAL_KAFKA, choose, running_servers

try:
    kind = choose()
    if kind == "embedded" and not os.environ.get("FRAUDLINE_SERVERS"):
        raise Failure(f"{NO_REAL_KAFKA}. `make demo` needs neither.")
    print(f"Starting Kafka and Redis ({kind})…", file=sys.stderr)
    with suppress(KeyboardInterrupt), running_servers(kind) as servers:
        print(*(f"export {name}={value}" for name, value in servers.env.items()), sep="\n", flush=True)
        print(
            "Paste those lines in another shell. Ctrl-C stops the servers and drops their data.",
            file=sys.stderr,
        )
        while True:
            signal.pause()
except Failure as error:
    sys.exit(f"Error: {error}")
