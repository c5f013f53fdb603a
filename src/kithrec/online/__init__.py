"""Serving a model together with the store rows that are newer than it."""
