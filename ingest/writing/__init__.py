"""The way back: writing users' text into files and pages, where it stays text."""
