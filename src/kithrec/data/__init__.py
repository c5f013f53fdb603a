"""The indexed data model: events, the dataset, deltas, vocabularies and scales."""
