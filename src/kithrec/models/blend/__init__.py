"""The default model: signals retrieve candidates and compute features for a listwise ranker."""
