"""Servers that need no install, for the demo and the tests."""
