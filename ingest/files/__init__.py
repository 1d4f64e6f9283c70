"""Users' files: where they are, their formats, and their rows in time order."""
