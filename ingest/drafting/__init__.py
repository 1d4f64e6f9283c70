"""A first profile for a user's file, guessed from its columns' names and first rows."""
