"""Tests wait on a condition, never for a fixed time."""

import time


def wait_for(condition, what, seconds=60):
    """Returns the first true value of `condition()`. `what` ends the sentence "Gave up waiting for"."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what} after {seconds} s.")
        time.sleep(0.05)
    return value
