"""A server on this machine that cannot outlive the process which started it."""

import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from features.errors import Failure

LOOPBACK = "127.0.0.1"
START_SECONDS = 120


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP run `finally` blocks, as Ctrl-C does. Handlers already set are kept."""
    with ExitStack() as restore:
        for number, handler in (signal.SIGTERM, _unwind), (signal.SIGHUP, _terminate):
            in_main = threading.current_thread() is threading.main_thread()
            if in_main and signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _unwind(number: int, _: object) -> None:
    # A closing terminal or a service manager may send a second signal, which must not cut the clean-up short.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


def _terminate(*_: object) -> None:
    # The worker and the desk have their own, orderly answer to SIGTERM.
    signal.raise_signal(signal.SIGTERM)


class ServerProcess:
    """Starts again on the same port and folder after `kill`. A `with` block starts and kills it."""

    def __init__(self, name: str, command: Sequence[str], folder: Path, port: int) -> None:
        self.name, self.command, self.folder, self.port = name, list(command), folder, port
        self.log = folder / "server.log"
        self.process: subprocess.Popen[bytes] | None = None
        folder.mkdir(parents=True, exist_ok=True)

    def start(self) -> None:
        """Returns once the server is ready. Raises Failure, with the end of its log, if it never is."""
        with self.log.open("wb") as log:
            # In a session of its own it misses Ctrl-C, so its clients can finish before it goes.
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # The guard's input closes when this process ends, even by SIGKILL.
        guard = ["/bin/sh", "-c", 'read -r line; kill -9 "$0"', str(self.process.pid)]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)
        try:
            deadline = time.monotonic() + START_SECONDS
            while not self.ready():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
                    raise Failure(f"{self.name} did not start on port {self.port}. Its log ends:\n{ending}")
                time.sleep(0.02)
        except BaseException:
            self.kill()
            raise

    def ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0

    def kill(self) -> None:
        """A crash: what the server had not written is lost."""
        if self.process:
            self.process.kill()
            self._guard.kill()
            self._guard.communicate()
            self.process.wait()
            self.process = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
