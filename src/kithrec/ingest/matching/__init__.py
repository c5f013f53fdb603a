"""Matching items across tables by external id or by title."""
