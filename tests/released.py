"""The released version, taken from git, for tests of what it stored."""

import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

import pytest

COMMIT = "eabe90a"
_ROOT = Path(__file__).parents[1]


def released_folder():
    """With this as its working folder, `python -m fraudline` is the release. It keeps its compiled loops."""
    folder = _ROOT / ".cache" / f"release-{COMMIT}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", COMMIT], cwd=_ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"This copy of the project lacks the release's commit, {COMMIT}.")
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
    return folder
