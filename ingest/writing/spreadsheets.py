"""Users' text in a CSV file."""


def as_cell(text: str) -> str:
    """Text for a cell that no spreadsheet will run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r") else text
