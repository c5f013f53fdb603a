"""Deriving models from source tables and a store: fits, updates and the trainer."""
