"""A workbook's sheets as CSV, so that one reader finds the header and names the row of a fault."""

import csv
import io
from functools import lru_cache
from pathlib import Path

from features.errors import BadInput


def sheets(path: Path) -> dict[str, bytes]:
    """Those that are visible and not empty, by name."""
    return _sheets(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _sheets(path: Path, _changed: int) -> dict[str, bytes]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    found = {}
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for name in (own.name for own in book.sheets_metadata if own.visible == SheetVisibleEnum.Visible):
                if rows := book.get_sheet_by_name(name).to_python(skip_empty_area=False):
                    csv.writer(text := io.StringIO()).writerows(map(_cell, row) for row in rows)
                    found[name] = text.getvalue().encode()
    except CalamineError as error:
        raise BadInput(f"{path} cannot be read as a workbook: {error}. Save it again, or as CSV.") from None
    return found


def _cell(value: object) -> object:
    """A spreadsheet keeps 15 digits. Written with an exponent, a longer code is known for a rounded one."""
    if isinstance(value, float) and abs(value) >= 1e15:
        return f"{value:.14E}"
    return int(value) if isinstance(value, float) and value.is_integer() else value
