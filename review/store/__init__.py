"""The desk's SQLite database."""
