"""Polling for a condition that another thread or process makes true."""

import time

POLL_INTERVAL_SECONDS = 0.02


def wait_until(predicate, timeout_seconds=120):
    """Return the first truthy result of `predicate()`, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Condition is false after {timeout_seconds} s."
        time.sleep(POLL_INTERVAL_SECONDS)
    return result
