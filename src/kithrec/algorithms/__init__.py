"""Algorithms shared by the models and by the signals of `blend`. They take indices, not ids."""
