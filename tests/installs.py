"""Installs fraudline as a user does, with no constraints, at both ends of what it allows, and runs the demo.

`python -m tests.installs [newest] [lowest]`
"""

import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from uv import find_uv_bin

from stream.embedded.process import unwinding_on_signals

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
ENDS = ("newest", "lowest")
DEMO_SECONDS = 600

# The libraries publish wheels for CPython with its global lock, and seldom for anything else.
_PRINT_VERSION = """
import platform, sysconfig
assert platform.python_implementation() == "CPython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
print(platform.python_version().rstrip("+"))
"""


def pythons() -> dict[Version, Path]:
    """The released Pythons that the project allows, from PATH and from pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]
    # A shim is slow to start, and stands for one of pyenv's versions.
    paths = [path for folder in folders if folder != pyenv / "shims" for path in folder.glob("python3*")]
    found = {}
    for path in (
        Path(sys.executable),
        *(path for path in paths if re.fullmatch(r"python3(\.\d+)?", path.name)),
    ):
        if not os.access(path, os.X_OK):
            continue
        answer = subprocess.run([path, "-c", _PRINT_VERSION], capture_output=True, text=True)
        if answer.returncode == 0:
            found.setdefault(Version(answer.stdout), path)
    allowed = SpecifierSet(PROJECT["requires-python"]).filter(found, prereleases=False)
    return {version: found[version] for version in allowed}


def lowest_options() -> list[str]:
    """Where a bound is older than the Python, the first release with a wheel stands in for it."""
    ranges = [Requirement(line) for line in PROJECT["dependencies"] if ">=" in line]
    return ["--resolution=lowest-direct", *(f"--only-binary={library.name}" for library in ranges)]


def environment() -> dict[str, str]:
    # The demo must find the installed package, and never this source tree.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return {"UV_SYSTEM_CERTS": "true"} | env  # As pip does, for a registry behind a company's proxy.


def resolved(python: Path, options: list[str]) -> str:
    """The versions that an install would take, or nothing if it cannot be done."""
    command = [find_uv_bin(), "pip", "compile", "--no-header", "--no-annotate", "--python", python, *options]
    return subprocess.run(
        [*command, ROOT / "pyproject.toml"], env=environment(), capture_output=True, text=True
    ).stdout


def install_and_run_demo(python: Path, options: list[str]) -> None:
    env = environment()
    with tempfile.TemporaryDirectory(prefix="fraudline-install-") as folder:
        venv = Path(folder, "venv")
        for command in (
            [find_uv_bin(), "venv", "--quiet", "--python", python, venv],
            [
                find_uv_bin(),
                "pip",
                "install",
                "--python",
                venv,
                "--refresh-package=fraudline",
                *options,
                ROOT,
            ],
            [venv / "bin/fraudline", "demo", "--once"],
            [venv / "bin/fraudline", "demo", "--once", "--shop"],
        ):
            if code := subprocess.run(command, cwd=folder, env=env, timeout=DEMO_SECONDS).returncode:
                sys.exit(f"`{' '.join(map(str, command))}` exited with {code}.")


def main(ends: list[str]) -> None:
    if set(ends) - set(ENDS):
        sys.exit(f"Expected {' or '.join(ENDS)}, or nothing for both.")
    found, tried = pythons(), set()
    with_wheels = (
        own for own in sorted(found, reverse=True) if resolved(found[own], ["--only-binary=:all:"])
    )
    for end in ends or ENDS:
        version, options = (
            (next(with_wheels, min(found)), []) if end == "newest" else (min(found), lowest_options())
        )
        print(f"== The {end} libraries, on Python {version}", flush=True)
        if (versions := (version, resolved(found[version], options))) in tried and versions[1]:
            print("They are the same versions.")
            continue
        tried.add(versions)
        install_and_run_demo(found[version], options)


if __name__ == "__main__":
    with unwinding_on_signals():
        main(sys.argv[1:])
