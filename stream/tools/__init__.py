"""The work behind the commands that use a namespace."""
