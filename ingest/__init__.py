"""How bytes become rows: files, messages, and the draft of a profile."""
