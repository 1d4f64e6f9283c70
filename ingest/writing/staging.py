"""Writing results so that a failure leaves nothing half-written, and destroys nothing."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from features.errors import BadInput


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder. It replaces `target` only if the block ends well.

    Enter it before the long work, so that a place which cannot be written is refused at once. The caller
    checks that a folder already at `target` may be replaced by its own folder.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        device = target.is_char_device() or target.is_fifo()
        stage = Path(tempfile.mkdtemp(prefix=".fraudline-", dir=None if device else target.resolve().parent))
    except OSError as error:
        raise BadInput(f"Cannot write {target}: {error.strerror} ({target.parent}).") from None
    new, old, place = stage / "new" / target.resolve().name, stage / "old", target.resolve()
    try:
        new.parent.mkdir()
        yield new
        if device:
            with new.open("rb") as location, target.open("wb") as sink:
                shutil.copyfileobj(location, sink)
            return
        if new.is_dir() and place.is_dir():
            place.rename(old)
        new.replace(place)
    except OSError as error:
        raise BadInput(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(stage, ignore_errors=True)
