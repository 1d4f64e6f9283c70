"""What an event is, and how it becomes a row of features."""
