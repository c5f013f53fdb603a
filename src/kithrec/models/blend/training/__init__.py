"""Ranker training: folds with held-out events, training lists, and the networks."""
