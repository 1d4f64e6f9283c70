"""Runs the `fraudline` command as a user does: in a process of its own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_LEAN = Path(__file__).with_name("lean")
_NEVER_TRAIN = ("serve", "score", "backfill", "api", "archive", "doctor")


def _command(args):
    return [sys.executable, "-m", "fraudline", *map(str, args)]


def _environment(args, env):
    whole = {**os.environ, **{name: str(value) for name, value in env.items()}}
    if args and args[0] in _NEVER_TRAIN:
        whole["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_LEAN), whole.get("PYTHONPATH")]))
    return whole


def run(*args, check=True, env=None, timeout=300, **options):
    """Returns the finished process, with text in `stdout` and `stderr`. Options go to `subprocess.run`."""
    options.setdefault("input", "")
    done = subprocess.run(
        _command(args),
        env=_environment(args, env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert not check or done.returncode == 0, f"{args} exited with {done.returncode}:\n{done.stderr}"
    return done


class Spawned(subprocess.Popen):
    """A command in the background. `out` and `err` are the paths of the files that it writes to.

    Its temporary files go in `folder` too, as it may be killed before it removes them.
    """

    def __init__(self, args, env, folder, **options):
        self.out, self.err = folder / "stdout", folder / "stderr"
        with self.out.open("wb") as out, self.err.open("wb") as err:
            super().__init__(
                _command(args),
                env=_environment(args, {"PYTHONUNBUFFERED": 1, "TMPDIR": folder, **env}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                # A shell has its background jobs ignore Ctrl-C, and their children would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **options,
            )

    def end(self):
        """Kills the command and its children."""
        # On macOS, a group that holds only zombies refuses the signal.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
