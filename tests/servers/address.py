"""A port in front of a Redis, as a managed service has."""

import socket
import threading
from contextlib import suppress


class Address:
    """One port that leads to whichever server `target` names. Open connections stay where they are."""

    def __init__(self, target, rewrite=bytes):
        self._rewrite = rewrite
        self.target, self.listener = target, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target.port))
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError), sink:
            while data := source.recv(1 << 16):
                sink.sendall(self._rewrite(data))
