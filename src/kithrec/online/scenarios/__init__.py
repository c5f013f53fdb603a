"""Scenarios: stored requests, their variants, and the records of what they listed."""
