import os
from pathlib import Path

from ingest.writing.staging import staged


def test_an_output_may_be_a_pipe():
    out, into = os.pipe()
    with staged(Path(f"/dev/fd/{into}")) as path:
        path.write_text("scores")
    os.close(into)
    with os.fdopen(out) as pipe:
        assert pipe.read() == "scores"
