"""Baseline models, against which the other models are evaluated."""
