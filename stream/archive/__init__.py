"""Keeps the archive up with the topics."""
