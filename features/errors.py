"""The errors that users see. Each message says where, what, and what to do."""


class Failure(Exception):
    """The job cannot be done. The command prints the message and exits with 1."""


class BadInput(Failure):
    """A file, message or option cannot be right. The command exits with 2; the worker dead-letters."""


class BadColumns(BadInput):
    """The fault lies with these columns of a file, so a profile that leaves them out would not meet it."""

    def __init__(self, message: str, *columns: str) -> None:
        super().__init__(message)
        self.columns = columns
