"""Offline evaluation of models and strategies: protocols, metrics, tuning and reports."""
