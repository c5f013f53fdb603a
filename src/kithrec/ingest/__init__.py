"""Conversion of users' files into validated tables."""
